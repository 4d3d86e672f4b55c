"""The federation that `fedrs-server start` makes when it finds none, and the data server that goes with it."""

import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedrs_common import addresses, federation
from fedrs_common.config import SAMPLE, Config, parse
from fedrs_common.config.resolve import resolved
from fedrs_common.config.schema import Network
from fedrs_common.errors import InputError
from fedrs_common.program import PARENT_VARIABLE

log = logging.getLogger(__name__)


def create(home: Path, listen: str | None) -> None:
    coordinator, data_server = listen or Network().coordinator, Network().data_server
    addresses.require_free(coordinator)
    coordinator = f"127.0.0.1:{addresses.split(coordinator)[1]}"
    if data_server == coordinator or not _is_free(data_server):
        (data_server,) = addresses.free_on_loopback(1)
    settings = {
        "network": {"coordinator": coordinator, "data_server": data_server, "start_data_server": True},
        "data": {"path": SAMPLE},
        "stations": {"count": 20, "wait_for": 2},
        "training": {"epochs": 5, "batch_size": 8},
    }
    federation.create(home, resolved(parse(settings)))
    log.info(
        "Found no %s, so made a starter federation here, on synthetic sample scenes. It begins when two "
        "stations have joined: run `fedrs-client --id N` in this folder, with ids from 0 to 19.",
        federation.CONFIG_FILE,
    )


def _is_free(address: str) -> bool:
    try:
        addresses.require_free(address)
    except InputError:
        return False
    return True


@contextmanager
def data_server_child(config: Config, config_file: Path) -> Iterator[None]:
    """Run the data server for as long as the coordinator, if the config asks for that."""
    if not config.network.start_data_server:
        yield
        return
    # The coordinator's own FEDRS_LISTEN or FEDRS_KIT would be wrong for the child.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("FEDRS_")}
    command = [sys.executable, "-m", "fedrs_data_server", "start", "--stay", "--config", str(config_file)]
    with subprocess.Popen(command, env={**environment, PARENT_VARIABLE: str(os.getpid())}) as child:
        try:
            yield
        finally:
            child.terminate()
