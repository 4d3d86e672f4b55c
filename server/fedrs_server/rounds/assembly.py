"""Choosing the parts of a run's engine from its config. No other module asks which they are."""

from dataclasses import dataclass

from fedrs_server.aggregation import rules
from fedrs_server.aggregation.plain import PlainSummation
from fedrs_server.aggregation.secure import SecureSummation
from fedrs_server.aggregation.summation import Summation
from fedrs_server.rounds import schedules
from fedrs_server.rounds.engine import Engine
from fedrs_server.rounds.evaluation import Evaluator, OnCoordinator, OnStations, Sample
from fedrs_server.rounds.requests import Requests
from fedrs_server.rounds.schedules import Means, Schedule
from fedrs_server.rounds.setup import Setup
from fedrs_server.rounds.step import AlgorithmStep, Step
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.journal import Journal
from fedrs_server.store.seals import Seals


@dataclass(frozen=True)
class Parts:
    schedule: Schedule
    step: Step
    evaluator: Evaluator


def means_of(setup: Setup, authority_pem: bytes) -> Means:
    encodings = setup.encodings
    plain = PlainSummation(encodings, rules.named_in(setup.config)(setup.config, encodings, setup.folder.spool))
    summation: Summation = plain
    if setup.config.privacy.secure_aggregation:
        seals = Seals(setup.folder.seals)
        summation = SecureSummation(encodings, setup.versions, seals, setup.plan.commitment, authority_pem)
    return Means(setup.plan.config, setup.folder, Requests(encodings, setup.versions, summation, setup.dropouts), plain)


def parts_of(setup: Setup, means: Means) -> Parts:
    stations, task = setup.config.stations, setup.plan.blueprint.task
    evaluator: Evaluator = OnStations(means.requests, task, stations, Sample.under(setup.config))
    if setup.test_sets is not None:
        evaluator = OnCoordinator(setup.test_sets, task)
    return Parts(schedules.create(means), AlgorithmStep(setup.encodings.algorithm, stations.count), evaluator)


def engine_of(setup: Setup, checkpoint: Checkpoint, parts: Parts) -> Engine:
    journal = Journal(setup.folder, setup.traffic, setup.versions)
    every = setup.config.training.evaluate_every
    return Engine(checkpoint, journal, parts.schedule, parts.step, parts.evaluator, every, setup.dropouts)
