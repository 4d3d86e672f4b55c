"""own-model.safetensors: a head for the station's own ground and labels. Nothing of it is ever sent."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from fedrs_client.results.scores import NEVER, Scorer
from fedrs_client.work.worker import Worker
from fedrs_common.config import Config
from fedrs_common.features.examples import Examples
from fedrs_common.solve import Head, own
from fedrs_common.solve.coarse import projection
from fedrs_common.tasks import LearningTask
from fedrs_common.tensors import Array, Tensors
from fedrs_common.training import model_file

_WEIGHT, _BIAS = "head.weight", "head.bias"
_FOLDS, _FOLDS_OF_FEW, _FEW = 4, 10, 300
_IMAGES_AT_A_TIME, _GRIDS_AT_A_TIME = 256, 4


def solved(worker: Worker, scorer: Scorer) -> Tensors:
    """Return the head on the scorer's classes. It never says one that the station's labels count under another."""
    config, train, task, model = worker.setup.plan.config, worker.examples.train, scorer.task, scorer.federations
    kept, spread = np.unique(scorer.firsts), projection(scorer.firsts)
    # A ridge's scores add up over classes, as chances do. Those of a discriminant are more like their logarithms.
    join = (spread if config.noised else spread > 0)[kept]
    weight, bias = (np.tensordot(join, model[name].astype(np.float64), 1) for name in (_WEIGHT, _BIAS))
    folds = [partial(_rows, train, task, examples, kept) for examples in _folds(train, task)]
    # With a few labels a class, weighing the rare ones costs accuracy. It pays where the first figure is by class.
    balance, is_exact = config.algorithm.get("balance", 0.0) * (task.headline[0] != "accuracy"), not config.noised
    head = own.solve(folds, len(train), Head(weight, bias, 0.0), is_exact=is_exact, balance=balance)
    found = Tensors({_WEIGHT: np.zeros_like(model[_WEIGHT]), _BIAS: np.full_like(model[_BIAS], NEVER)})
    found[_WEIGHT][kept], found[_BIAS][kept] = head.weight, head.bias
    return found


def write(path: Path, federations: Path, head: Tensors, scorer: Scorer, labelling: Config) -> None:
    """Write it with the station's own legend, in which a coarse label is one class."""
    kept = np.unique(scorer.firsts)
    classes, rows = [scorer.names[place] for place in kept], head.map(lambda every: every[kept])
    model_file.write_with_head(path, federations, rows, classes, model_file.Labelling.of(labelling))


def _folds(train: Examples, task: LearningTask) -> list[Array]:
    """Images lie class by class, and so are dealt in turn. Chips lie side by side, and so stay together."""
    examples = np.arange(len(train))
    count = min(len(train), _FOLDS_OF_FEW if len(train) <= _FEW and not task.per_pixel else _FOLDS)
    return np.array_split(examples, count) if task.per_pixel else [examples[first::count] for first in range(count)]


def _rows(train: Examples, task: LearningTask, examples: Array, classes: Array) -> Iterator[tuple[Array, Array]]:
    for batch in train.batches(_GRIDS_AT_A_TIME if task.per_pixel else _IMAGES_AT_A_TIME, examples):
        rows, targets = task.regression(*batch)
        yield rows, targets[:, classes]
