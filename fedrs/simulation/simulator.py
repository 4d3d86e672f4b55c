"""`fedrs simulate`: the real round engine and the real stations' work, in one process and with no network."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from fedrs.host import check_images, default_threads
from fedrs.simulation import baselines
from fedrs.simulation.local_fleet import LocalFleet, prepare_workers
from fedrs_common.algorithms import BASELINES
from fedrs_common.config import Config
from fedrs_common.credentials.authority import Authority
from fedrs_common.models.network import choose_device
from fedrs_server.rounds import assembly
from fedrs_server.rounds import setup as stages
from fedrs_server.rounds.engine import Engine
from fedrs_server.rounds.failures import RunFailedError
from fedrs_server.store.run_folder import RunFolder

Record = dict[str, Any]


def run(
    config: Config,
    out: Path,
    *,
    device: str = "auto",
    threads: int | None = None,
    on_round: Callable[[Record], None] = lambda record: None,
    on_activity: Callable[[str], None] = lambda text: None,
    features_in: Path | None = None,
) -> Record:
    """Run or resume the run in `out`, and return its summary."""
    folder = RunFolder(out)
    began = folder.began
    shares = check_images(config, began, on_activity)
    with folder.claimed(config) as claimed, _threads(threads or default_threads(config)):
        if claimed.began != began:  # It replaces a run that never finished a round.
            shares = check_images(config, claimed.began, on_activity)
        chosen = choose_device(device)
        stage, checkpoint = stages.prepare(claimed, folder, chosen, features_in)
        if config.training.algorithm == "centralized":
            shares = [baselines.pooled(shares)]
        authority = Authority.create()
        workers = prepare_workers(stage, folder, shares, authority, chosen, on_activity)
        if config.training.algorithm in BASELINES:
            engine: Engine = baselines.Alone(stage, checkpoint, folder, workers)
        else:
            engine = assembly.create(stage, checkpoint, folder, authority.pem)
        fleet = LocalFleet(engine, workers, folder, on_activity)

        def committed(record: Record) -> None:
            fleet.save()
            on_round(record)

        try:
            engine.run(fleet, committed)
        except RunFailedError as error:
            engine.conclude(error.outcome)
            raise
        folder.dismiss_stations()
        return engine.conclude(engine.outcome) or {}


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
