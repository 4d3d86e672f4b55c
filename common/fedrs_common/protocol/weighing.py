"""How an algorithm weighs its stations. It is found by trying it on sites with no data, so it need not say."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fedrs_common.algorithms.base import Algorithm, Summand
from fedrs_common.config import Config
from fedrs_common.protocol.layouts import MODEL, Layouts
from fedrs_common.tensors import Arrays, Tensors, norm, under, zeros
from fedrs_common.wire.codecs import CHANGES
from fedrs_proto.v1.coordinator_pb2 import PHASE_TRAIN

log = logging.getLogger(__name__)

BUFFERS = "buffer/"
_MANY_IMAGES, _MANY_STEPS = 1_000_003, 8.0
_SIZES = (1, _MANY_IMAGES)
_MOVE = 0.25


class _Trial(NamedTuple):
    numbers: dict[str, float]
    """The counts, and then the statistics that are single numbers, by their names in an update."""
    surveyed: dict[str, int]
    """The counts of its survey, likewise."""
    gains: dict[str, float]
    """How many times as long as the local change each change is."""


@dataclass(frozen=True)
class Weighing:
    algorithm: Algorithm
    carriers: Mapping[str, str | None]
    """For each change, the tensor of an update that it has been multiplied by, if there is one."""
    per_image: tuple[str, ...]
    """The tensors of an update that hold the station's number of images."""
    surveyed_per_image: tuple[str, ...]
    """And those of a survey."""
    constants: Mapping[str, float]
    """The counts of an update that were the same in every trial. Only a built-in algorithm's are sure to stay so."""
    sends_local_change: bool
    """Whether its first change is at most its multiple of the change that `Site.fit` gave."""
    is_per_step: bool
    """Whether that is also divided by `Fit.steps`."""

    @classmethod
    def of(cls, config: Config, algorithm: Algorithm, layouts: Layouts) -> Self:
        sizes = ((1, 1.0), (_MANY_IMAGES, 1.0), (_MANY_IMAGES, _MANY_STEPS))
        try:
            small, large, _ = trials = [_trial(config, algorithm, layouts, *size) for size in sizes]
        except Exception as error:  # A plug-in has only ever had to work on a blank site of one image.
            log.warning("How %s weighs stations is unknown, as it fails on trial: %r", config.training.algorithm, error)
            changes = [name.split("/")[1] for name in layouts.answers[PHASE_TRAIN] if name.startswith(CHANGES)]
            return cls(algorithm, dict.fromkeys(changes), (), (), {}, _states_weight(algorithm), is_per_step=False)
        carriers = {change: _carrier(change, small, large) for change in small.gains}
        counts = [name for name in small.numbers if name.startswith("count/")]
        values = {name: [trial.numbers[name] for trial in trials] for name in counts}
        per_image = tuple(name for name in counts if values[name] == [size for size, _ in sizes])
        surveyed = tuple(name for name in small.surveyed if (small.surveyed[name], large.surveyed[name]) == _SIZES)
        constants = {name: values[name][0] for name in counts if len(set(values[name])) == 1}
        is_local = is_per_step = False
        if first := next(iter(carriers), None):
            shares = [trial.gains[first] / (trial.numbers.get(carriers[first] or "") or 1) for trial in trials]
            is_local = _same(shares[0], 1) and _same(shares[1], 1) and shares[2] < 1.001
            is_per_step = is_local and _same(shares[2] * _MANY_STEPS, 1) and not _states_weight(algorithm)
        if is_per_step and layouts.blank and layouts.blank.has_own_rate:  # Its steps may then be any number.
            is_local = is_per_step = False
        is_known = bool(first) and (is_local or _states_weight(algorithm))
        return cls(algorithm, carriers, per_image, surveyed, constants, is_known, is_per_step)

    def multiples(self, update: Arrays) -> dict[str, float]:
        """By how many times each change and the buffers of an update have been multiplied.

        The keys are what their tensors' names begin with, such as "change/delta/" and "buffer/". It may be zero.
        """
        multiples = {
            f"{CHANGES}{change}/": float(update[carrier]) if carrier and carrier in update else 1.0
            for change, carrier in self.carriers.items()
        }
        if multiples and _states_weight(self.algorithm):
            multiples[next(iter(multiples))] = float(self.algorithm.weight(Summand.from_arrays(update)))
        return multiples | {BUFFERS: 1.0}  # Buffers are averaged over the stations, whatever their images.

    def weight(self, update: Arrays) -> float:
        """The multiple of its first change, or of a total's."""
        return next(iter(self.multiples(update).values()))


def _states_weight(algorithm: Algorithm) -> bool:
    return type(algorithm).weight is not Algorithm.weight


def _same(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=1e-3)


def _trial(config: Config, algorithm: Algorithm, layouts: Layouts, size: int, steps: float) -> _Trial:
    if layouts.blank is None:
        raise RuntimeError("these layouts were not found by trying an algorithm")
    classes = len(layouts.blank.class_counts)
    # Where images have several labels or none, a count of labels must not pass for one of images.
    labels = size if config.data.task == "classify" else (size + 1) // 2
    class_counts = (labels + np.arange(classes)) // classes
    site = replace(layouts.blank, size=size, class_counts=class_counts, lr=config.training.lr, move=_MOVE, steps=steps)
    site.surveyed = algorithm.survey(site) or Summand()
    # Not zeros, or else weights that are sent whole would pass for their change.
    weights = under("weight", zeros(layouts.parts[MODEL])) + 1.0
    with np.errstate(all="ignore"):
        summand = algorithm.contribute(algorithm.start(weights, config.stations.count), {}, site)
    others = replace(summand, changes={}).to_arrays()
    numbers = {name: float(array) for name, array in others.items() if array.ndim == 0}
    surveyed = {f"count/{name}": count for name, count in site.surveyed.counts.items()}
    return _Trial(numbers, surveyed, {name: _gain(change) for name, change in summand.changes.items()})


def _gain(change: Tensors) -> float:
    return norm(change) / (_MOVE * math.sqrt(max(1, sum(array.size for array in change.values()))))


def _carrier(change: str, small: _Trial, large: _Trial) -> str | None:
    """The number that is the change's gain, or failing that, one that grows with the images as the change does."""
    few, many = small.gains[change], large.gains[change]
    alike = [name for name, value in small.numbers.items() if value and _same(large.numbers[name] * few, value * many)]
    equal = [name for name in alike if _same(small.numbers[name], few)]
    return next(iter(equal if _same(few, many) else equal + alike), None)
