"""`fedrs simulate`: the real round engine and the real stations' work, in one process and with no network."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from fedrs.host import check_images, default_threads
from fedrs.simulation import baselines
from fedrs.simulation.local_fleet import LocalFleet
from fedrs.simulation.local_stations import LocalStations
from fedrs.simulation.workers import prepare_workers
from fedrs_client.work.worker import Worker
from fedrs_common.algorithms import BASELINES
from fedrs_common.config import Config
from fedrs_common.credentials.authority import Authority
from fedrs_common.models.network import choose_device
from fedrs_server.reports import summary
from fedrs_server.rounds import assembly
from fedrs_server.rounds.failures import RunFailedError
from fedrs_server.rounds.setup import Setup, prepare
from fedrs_server.store.progress import Record
from fedrs_server.store.run_folder import RunFolder

log = logging.getLogger(__name__)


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
        chosen, authority = choose_device(device), Authority.create()
        setup, checkpoint = prepare(claimed, folder, chosen, features_in)
        if config.training.algorithm == "centralized":
            shares = [baselines.pooled(shares)]
        workers = prepare_workers(setup, shares, authority, chosen, on_activity)
        engine = assembly.engine_of(setup, checkpoint, _parts(setup, workers, authority))
        del checkpoint  # The engine lets go of each round's model, and so must this.
        stations = LocalStations(setup, workers)
        fleet = LocalFleet(stations, config, on_activity)

        def committed(record: Record) -> None:
            stations.save()
            log.info("%s", summary.describe_round(record, config.training.rounds))
            on_round(record)

        try:
            outcome = engine.run(fleet, committed)
        except RunFailedError as error:
            summary.conclude(setup, engine, fleet, error.outcome)
            raise
        folder.dismiss_stations()
        return summary.conclude(setup, engine, fleet, outcome) or {}


def _parts(setup: Setup, workers: Sequence[Worker], authority: Authority) -> assembly.Parts:
    means = assembly.means_of(setup, authority.pem)
    if setup.config.training.algorithm in BASELINES:
        alone = baselines.Alone(means, workers, setup.test_sets)
        return assembly.Parts(schedule=alone, step=alone, evaluator=alone)
    return assembly.parts_of(setup, means)


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
