"""Scoring a model: on the coordinator's own images, or on those that the stations hold out."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Protocol, Self

import numpy as np

from fedrs_common.config import Config
from fedrs_common.config.sections import Stations
from fedrs_common.dataset.scores import by_test_set
from fedrs_common.protocol import layouts
from fedrs_common.tasks import LearningTask, tallies
from fedrs_common.tensors import Tensors, under, unflatten
from fedrs_proto.v1.coordinator_pb2 import Refusal
from fedrs_server.fleet import Fleet, idle
from fedrs_server.run.cohorts import choose
from fedrs_server.run.failures import DivergedError
from fedrs_server.run.requests import Requests
from fedrs_server.run.test_sets import BY_SET, TestSets
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.progress import Progress, Score

_ATTEMPTS = 3
_FEWEST_SCORERS = 10
_OF_TEST_SET = ("interval", "test_set_id")
_OF_STATIONS = ("mean_station_accuracy", "worst_station_accuracy", "worst_station")


class Evaluator(Protocol):
    def score(self, fleet: Fleet, checkpoint: Checkpoint, *, insist: bool) -> Score | None:
        """With `insist`, wait a while for stations rather than leave the model without a score."""


@dataclass(frozen=True)
class OnCoordinator:
    test_sets: TestSets
    task: LearningTask

    def score(self, fleet: Fleet, checkpoint: Checkpoint, *, insist: bool) -> Score | None:
        return score_of(self.task, checkpoint.progress.round, self.test_sets.score(checkpoint.model), [])


@dataclass(frozen=True)
class Sample:
    """Who scores a round between the first and the last. Each downloads the model to do so."""

    seed: int
    size: int

    @classmethod
    def under(cls, config: Config) -> Self:
        stations = config.stations
        usual = max(_FEWEST_SCORERS, stations.cohort + stations.over_select)
        return cls(config.seed, stations.scorers or (stations.count if config.is_standing else usual))

    def of(self, live: list[int], progress: Progress, smallest: int) -> list[int]:
        """The next cohort comes first, as it needs this model anyway."""
        if progress.score is None:
            return live
        return choose(self.seed, progress.round + 1, 1, live, max(self.size, smallest), 0)[0]


@dataclass(frozen=True)
class OnStations:
    requests: Requests
    task: LearningTask
    settings: Stations
    sample: Sample

    def score(self, fleet: Fleet, checkpoint: Checkpoint, *, insist: bool) -> Score | None:
        progress, smallest = checkpoint.progress, self.requests.summation.smallest
        for attempt in range(1, 1 + (_ATTEMPTS if insist else 1)):
            live = self._awaited(fleet, checkpoint) if insist else self._at_hand(fleet)
            # Coarse labels would flatter the model.
            live = sorted(set(live).difference(station for station, said in fleet.profiles().items() if said.groups))
            if len(live) < smallest:
                break
            asked = live if insist else self.sample.of(live, progress, smallest)
            scores = self.requests.scores(fleet, progress, attempt, asked, patient=insist)
            if scores.counted:
                score = score_of(self.task, progress.round, scores.total, scores.counted, scores.accuracies)
                return score and score.model_copy(update={"sampled": len(asked) < len(live)})
            if scores.refused_for(Refusal.REASON_DIVERGED):
                raise DivergedError(progress.round, "the stations cannot score the model")
            if scores.final or scores.refusals:
                break
        return None

    def _at_hand(self, fleet: Fleet) -> list[int]:
        """Where most stations are away or at work, the score of the few that are not would mislead."""
        free = idle(fleet)
        return [] if self.settings.tasks_wait and 2 * len(free) <= len(fleet.members) else free

    def _awaited(self, fleet: Fleet, checkpoint: Checkpoint) -> list[int]:
        """A round that was closed without a score is scored at a later start, when nobody has connected yet."""
        just_trained = checkpoint.progress.open_record is not None
        everyone = min(self.settings.wait_for or self.settings.count, len(fleet.members))
        needed = self.requests.summation.smallest if just_trained else everyone
        deadline = fleet.now() + self.settings.grace_s
        return fleet.live(needed, give_up=lambda: fleet.now() >= deadline)


def score_of(
    task: LearningTask,
    round: int,
    total: Tensors,
    stations: list[int],
    accuracies: Mapping[int, float] | None = None,
    models: int = 1,
) -> Score | None:
    """From a sum of scores, and the accuracy of each station if that is known. None if they are of no images.

    A baseline has several `models`, and scores each on all of the images.
    """
    counts, loss_sum, train_images = layouts.summed_scores(total)
    if not np.isfinite(loss_sum):
        raise DivergedError(round, "the test loss is not finite")
    metrics = layouts.metrics_of(task, counts, models)
    if metrics is None:
        return None
    named = {name: unflatten(by_source) for name, by_source in unflatten(under(BY_SET, total)).items()}
    by_station = _by_station(accuracies) if accuracies else {}
    return Score(
        round=round,
        accuracy=metrics.accuracy,
        loss=None if tallies.SUMS in counts else loss_sum / metrics.images,
        images=metrics.images,
        details=metrics.details | by_test_set(task, named) | by_station,
        figures=[
            key for key in (*task.figures, *_OF_TEST_SET, *_OF_STATIONS) if key in metrics.details or key in by_station
        ],
        calibrated=metrics.calibrated,
        stations=stations,
        train_images=train_images,
    )


def _by_station(accuracies: Mapping[int, float]) -> dict[str, Any]:
    ordered = dict(sorted(accuracies.items()))
    worst = min(ordered, key=ordered.__getitem__)
    figures = dict(zip(_OF_STATIONS, (fmean(ordered.values()), ordered[worst], worst), strict=True))
    return figures | {"station_accuracy": {str(station): accuracy for station, accuracy in ordered.items()}}
