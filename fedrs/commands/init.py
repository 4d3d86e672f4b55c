"""`fedrs init`."""

from collections.abc import Sequence
from pathlib import Path

import click

from fedrs.commands.settings import config_options, configure, warn_of_model
from fedrs_common.process import program
from fedrs_common.process.program import PATH

_WITH_DATA_SERVER = ("fedrs-server start", "fedrs-data-server start", "fedrs-client --id 0")
_WITH_OWN_IMAGES = ("fedrs-server start", "fedrs-client --id 0 --data FOLDER")


@click.command(cls=program.Command)
@click.argument("folder", type=PATH)
@config_options
def init(folder: Path, preset: str | None, file: Path | None, data: str | None, assignments: Sequence[str]) -> None:
    """Make FOLDER a federation: its config, its authority and a kit for each party."""
    from fedrs_common.config import SAMPLE, own_code
    from fedrs_common.credentials import federation
    from fedrs_common.imagery.partition import check
    from fedrs_common.training import earlier_model

    sets_data = any(text.startswith(("data.path", "data.classes")) for text in assignments)
    bare = data is None and file is None and not sets_data
    config = configure(preset, file, SAMPLE if bare else data, assignments)
    if config.data.path and (data is not None or config.data.path == SAMPLE or Path(config.data.path).exists()):
        check(config)
    if (earlier := config.model.start_from) and Path(earlier).exists():
        earlier_model.require_fit(earlier_model.read(Path(earlier)), config)
    federation.create(folder, config)
    warn_of_model(config)
    for path in (config.data.path, config.data.test_path, config.model.start_from):
        if path not in (None, SAMPLE) and not Path(path or "").exists():
            click.echo(f"Warning: there is no folder {path} here. It must exist where its server runs.", err=True)
    click.echo(f"Made a federation of {config.stations.count} stations in {folder}. There, run:")
    named = "".join(f" --plugin {name}" for name in own_code.for_stations(config).values())
    if config.data.path is None and config.privacy.exact:
        named += " --allow-exact"
    elif config.data.path is None and not (config.noised or config.privacy.secure_aggregation):
        named += " --allow-plain-aggregation"
    for step in _WITH_DATA_SERVER if config.data.path else _WITH_OWN_IMAGES:
        click.echo(f"  {step}{named if step.startswith('fedrs-client') else ''}")
    if bare:
        click.echo("No --data was given, so it uses synthetic sample scenes.")
    click.echo(f"Give each party only its own kit. No server needs {federation.AUTHORITY_FOLDER}/: keep it safe.")
