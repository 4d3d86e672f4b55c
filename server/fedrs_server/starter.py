"""The federation that `fedrs-server start` makes when it finds none, and the data server that goes with it."""

import logging
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedrs_common import addresses
from fedrs_common.config import SAMPLE, Config, parse
from fedrs_common.config.sections import Network
from fedrs_common.credentials import federation
from fedrs_common.dataset.resolve import resolved
from fedrs_common.process import logs
from fedrs_common.process.program import PARENT_VARIABLE

log = logging.getLogger(__name__)

_ORPHAN_S = 3.0


def create(home: Path, listen: str | None) -> None:
    coordinator, data_server = listen or Network().coordinator, Network().data_server
    addresses.require_free(coordinator)
    coordinator = addresses.dialled(coordinator)
    if data_server == coordinator or not addresses.is_free(data_server):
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


@contextmanager
def data_server_child(config: Config, config_file: Path, listen: str) -> Iterator[None]:
    """Run the data server for as long as the coordinator, if the config asks for that."""
    if not config.network.start_data_server:
        yield
        return
    # The coordinator's own FEDRS_LISTEN or FEDRS_KIT would be wrong for the child.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("FEDRS_")}
    environment["FEDRS_LOG_FORMAT"] = "json" if logs.are_json() else "text"
    command = [sys.executable, "-m", "fedrs_data_server", "start", "--stay", "--config", str(config_file)]
    command += ["--coordinator", addresses.dialled(listen)]
    # The child of a coordinator that was killed takes a moment to notice, and to give up the port.
    deadline = time.monotonic() + _ORPHAN_S
    while not addresses.is_free(config.network.data_server) and time.monotonic() < deadline:
        time.sleep(0.1)
    addresses.listening(None, config.network.data_server)
    with subprocess.Popen(command, env={**environment, PARENT_VARIABLE: str(os.getpid())}) as child:
        try:
            yield
        finally:
            child.terminate()
