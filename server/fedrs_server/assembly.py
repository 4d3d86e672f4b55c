"""Choosing a run's loop and its parts from the config. No other module asks which they are."""

from fedrs_server.aggregation import rules
from fedrs_server.aggregation.plain import PlainSummation
from fedrs_server.aggregation.secure import SecureSummation
from fedrs_server.aggregation.summation import Summation
from fedrs_server.editions.loop import EditionLoop
from fedrs_server.rounds import schedules
from fedrs_server.rounds.engine import RoundEngine
from fedrs_server.rounds.step import AlgorithmStep
from fedrs_server.run.evaluation import Evaluator, OnCoordinator, OnStations, Sample
from fedrs_server.run.loop import Loop
from fedrs_server.run.requests import Requests
from fedrs_server.run.resources import Resources
from fedrs_server.run.setup import Setup
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.seals import Seals


def resources_of(setup: Setup, authority_pem: bytes) -> Resources:
    encodings = setup.encodings
    plain = PlainSummation(encodings, rules.named_in(setup.config)(setup.config, encodings, setup.folder.spool))
    summation: Summation = plain
    if setup.config.privacy.secure_aggregation:
        seals = Seals(setup.folder.seals)
        summation = SecureSummation(encodings, setup.versions, seals, setup.plan.commitment, authority_pem)
    requests = Requests(encodings, setup.versions, summation, setup.dropouts)
    return Resources(setup.plan.config, setup.folder, setup.traffic, requests, plain)


def evaluator_of(setup: Setup, resources: Resources) -> Evaluator:
    task = setup.config.scored_task
    if setup.test_sets is not None:
        return OnCoordinator(setup.test_sets, task)
    return OnStations(resources.requests, task, setup.config.stations, Sample.under(setup.config))


def loop_of(checkpoint: Checkpoint, resources: Resources, evaluator: Evaluator, *, awaits_changes: bool = True) -> Loop:
    """Without `awaits_changes`, a standing federation ends once it has heard from every station."""
    algorithm, config = resources.requests.encodings.algorithm, resources.config
    if algorithm.closed_form:
        return EditionLoop(checkpoint, resources, evaluator, is_endless=config.is_standing and awaits_changes)
    step = AlgorithmStep(algorithm, config.stations.count)
    return RoundEngine(checkpoint, resources, evaluator, schedules.create(resources), step)
