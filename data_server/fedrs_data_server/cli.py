"""The fedrs-data-server command."""

import asyncio
from contextlib import suppress
from pathlib import Path

import click

from fedrs_common import addresses, program
from fedrs_common.program import PATH, address_option, option


@click.group(cls=program.Group)
@click.version_option(package_name="fedrs")
def main() -> None:
    """The data server of a federation. Run it in the folder that `fedrs init` made."""


@main.command()
@program.config_option
@address_option("--listen", "[default: loopback, on the port of network.data_server]")
@address_option("--coordinator", "[default: network.coordinator]")
@option("--kit", type=PATH, help="[default: kits/data-server]")
@program.stay_option
def start(config_file: Path | None, listen: str | None, coordinator: str | None, kit: Path | None, stay: bool) -> None:
    """Deal the images at data.path, and send each station the visible patches of its share."""
    from fedrs_common import config as configs
    from fedrs_common import federation, kits
    from fedrs_common.config.resolve import resolved
    from fedrs_data_server.server import serve

    config_file = config_file or Path(federation.CONFIG_FILE)
    config = resolved(configs.load(config_file))
    own_kit = kits.find(kits.Party(kits.Role.DATA_SERVER), kit, config_file.parent)
    address = addresses.listening(listen, config.network.data_server)
    program.interrupt_on_sigterm()
    with suppress(KeyboardInterrupt):
        asyncio.run(serve(config, own_kit, address, coordinator or config.network.coordinator, stay=stay))
