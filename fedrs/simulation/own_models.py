"""What only a simulation can do with the stations' own models: score them on a test set, and keep them together."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from fedrs_client.work.memory import personal_tensors
from fedrs_client.work.worker import Worker
from fedrs_common import seeds
from fedrs_common.dataset import sources
from fedrs_common.imagery.partition import Share
from fedrs_common.protocol import layouts
from fedrs_common.tensors import Array, Tensors, summed
from fedrs_common.training import personal_file
from fedrs_server.fleet import Fleet
from fedrs_server.run.evaluation import score_of
from fedrs_server.run.test_sets import Group, TestSets
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.progress import Progress, Score


def of_own_models(
    workers: Sequence[Worker], checkpoint: Checkpoint, score: Callable[[Worker, Tensors], Tensors], named: list[int]
) -> Score | None:
    task, progress, accuracies = workers[0].setup.plan.blueprint.task, checkpoint.progress, {}

    def each() -> Iterator[Tensors]:
        for worker in workers:
            scores = score(worker, worker.own_model(checkpoint.model, progress.memory_round(worker.station)))
            if (accuracy := layouts.accuracy_of(task, scores)) is not None:
                accuracies[worker.station] = accuracy
            yield scores

    total = summed(each())
    return score_of(task, progress.round, total, named, accuracies)


class DealtTestSets:
    """Each test image is scored once, by a station that has a model of its source. Its label has no say in which.

    The accuracy is thus over the very images that a shared model is scored on, and costs as much.
    """

    def __init__(self, test_sets: TestSets, workers: Sequence[Worker], shares: Sequence[Share], seed: int) -> None:
        self._test_sets = test_sets
        self._workers = workers
        self._sources = [{sources.of_image(Path(item.name).name) for item in share.train} for share in shares]
        self._seed = seed

    def score(self, fleet: Fleet, checkpoint: Checkpoint, *, insist: bool) -> Score | None:
        trained = [worker for worker in self._workers if checkpoint.progress.memory_round(worker.station)]
        workers = trained or self._workers
        stations = [worker.station for worker in workers]
        scorers = {group: self._dealt(group, size, stations) for group, size in self._test_sets.sizes.items()}

        def on_its_images(worker: Worker, model: Tensors) -> Tensors:
            rows = {group: np.flatnonzero(each == worker.station) for group, each in scorers.items()}
            return self._test_sets.score(model, rows)

        return of_own_models(workers, checkpoint, on_its_images, [])

    def _dealt(self, group: Group, size: int, stations: list[int]) -> Array:
        """The station for each of the group's images."""
        name, source = group
        alike = [station for station in stations if name and source in self._sources[station]] or stations
        return seeds.generator(self._seed, "scorers", name or "", source).permutation(np.resize(alike, size))


def keep(file: Path, workers: Sequence[Worker], progress: Progress, weights_sha256: str) -> None:
    each = [personal_tensors(worker.memory, progress.memory_round(worker.station)) for worker in workers]
    personal_file.write(file, each, weights_sha256)
