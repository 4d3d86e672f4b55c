"""`fedrs simulate`: the real round engine and the real stations' work, in one process and with no network."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from fedrs.host import check_images, default_threads
from fedrs.simulation import baselines, contact_plan, own_models
from fedrs.simulation.contact_fleet import ContactFleet
from fedrs.simulation.free_scores import FreeScores
from fedrs.simulation.given import Given
from fedrs.simulation.local_fleet import LocalFleet
from fedrs.simulation.local_stations import LocalStations
from fedrs.simulation.workers import prepare_workers
from fedrs_client.work.worker import Worker
from fedrs_common.algorithms import BASELINES
from fedrs_common.config import Config
from fedrs_common.credentials.authority import Authority
from fedrs_common.errors import InputError
from fedrs_common.imagery.partition import Share
from fedrs_common.models.network import choose_device
from fedrs_common.plugins import is_object
from fedrs_common.process import heap
from fedrs_server.fleet import Fleet, StoppedError
from fedrs_server.reports import summary
from fedrs_server.rounds import assembly
from fedrs_server.rounds.engine import Engine
from fedrs_server.rounds.failures import RunFailedError
from fedrs_server.rounds.setup import Setup, prepare
from fedrs_server.store.progress import Outcome, Record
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
    given: Given | None = None,
) -> Record:
    """Run or resume the run in `out`, and return its summary."""
    if config.last_round is None:
        log.warning("Nothing changes in a simulation, so it ends with the standing federation's first edition")
        config = config.changed("stations", schedule="rounds")
    folder, contacts = RunFolder(out), config.stations.contacts
    plan = contact_plan.read(Path(contacts), config.stations.count, config.data.encoding) if contacts else None
    given = given or Given()
    shares = check_images(config, on_activity) or given.shares
    if not shares or (is_object(config.data.test_path or "") and not given.test):
        raise InputError("This run's images were Python datasets. Pass them to fedrs.simulate again.")
    given.require_same(folder)
    with folder.claimed(config) as claimed, _threads(threads or default_threads(config)):
        given.note(folder)
        chosen, authority = choose_device(device), Authority.create()
        setup, checkpoint = prepare(claimed, folder, chosen, features_in, given.test)
        if config.training.algorithm == "centralized":
            shares = [baselines.pooled(shares)]
        workers = prepare_workers(setup, shares, authority, chosen, on_activity)
        engine = assembly.engine_of(setup, checkpoint, _parts(setup, workers, shares, authority))
        del checkpoint  # The engine lets go of each round's model, and so must this.
        stations = LocalStations(setup, workers)
        fleet = (
            ContactFleet(stations, config, plan, folder.clock, on_activity)
            if plan
            else LocalFleet(stations, config, on_activity)
        )

        def save_unscored() -> None:
            """A resumed run will not train this round again, and so would miss its bytes and its hours."""
            setup.traffic.save()
            fleet.save()

        def committed(record: Record) -> None:
            fleet.save()
            log.info("%s", summary.describe_round(record, config.last_round))
            on_round(record)

        def conclude(outcome: Outcome, failure: str = "") -> Record:
            written = summary.conclude(setup, engine, fleet, outcome, failure=failure) or {}
            if written and setup.personal:
                own_models.keep(folder.personal, workers, engine.progress, written["weights_sha256"])
            return written

        try:
            outcome = _to_the_end(engine, fleet, committed, save_unscored, config)
        except RunFailedError as error:
            conclude(error.outcome, str(error))
            raise
        folder.dismiss_stations()
        return conclude(outcome)


def _to_the_end(
    engine: Engine, fleet: Fleet, on_round: Callable[[Record], None], on_unscored: Callable[[], None], config: Config
) -> Outcome:
    try:
        with heap.retained():  # One station's turn follows another's at once.
            return engine.run(fleet, on_round, on_unscored)
    except StoppedError as stop:
        if not engine.progress.round:
            stations = config.stations
            cure = "Add contacts" if stations.tasks_wait else "Set stations.away_s to the longest gap between contacts"
            raise RunFailedError(f"{stations.contacts} ends before a round is complete. {cure}.") from None
        engine.score_last(fleet)
        return stop.outcome
    finally:
        fleet.cancel(fleet.members)


def _parts(setup: Setup, workers: Sequence[Worker], shares: Sequence[Share], authority: Authority) -> assembly.Parts:
    means = assembly.means_of(setup, authority.pem)
    if setup.config.training.algorithm in BASELINES:
        alone = baselines.Alone(means, workers, setup.test_sets)
        return assembly.Parts(schedule=alone, step=alone, evaluator=alone)
    parts, stations = assembly.parts_of(setup, means), setup.config.stations
    if setup.test_sets is not None and setup.personal:
        return replace(parts, evaluator=own_models.DealtTestSets(setup.test_sets, workers, shares, setup.config.seed))
    if setup.test_sets is None and (stations.contacts or stations.schedule == "buffered"):
        return replace(parts, evaluator=FreeScores(parts.evaluator, workers))
    return parts


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
