"""How well a station's labels agree with the head solved from the other stations. It follows from their sums."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fedrs_common.algorithms import scatter
from fedrs_common.tensors import Array, Arrays

_FEATURES = 256
"""A head on so many, evenly spaced, tells wrong labels as well as one on all, and is solved in a millisecond."""
_RIDGES = np.logspace(-2, 4, 49)
_FREEDOM = 0.1
"""For each image. A head with more could learn a station's wrong labels by heart."""


@dataclass(frozen=True)
class Sketch:
    """Sums over some of the features, and a last feature that is always one."""

    gram: Array
    cross: Array

    @classmethod
    def of(cls, sums: Arrays, *, yes_or_no: bool) -> Self:
        cross, classes = sums["cross"], sums["classes"]
        chosen = np.linspace(0, len(cross) - 1, min(len(cross), _FEATURES)).round().astype(int)
        with_ones = np.concatenate([cross[chosen], classes[None]]).reshape(len(chosen) + 1, len(classes), -1)
        gram = np.empty((len(with_ones),) * 2)
        gram[:-1, :-1] = scatter.among(sums["gram"], len(cross), chosen)
        gram[-1] = gram[:, -1] = with_ones.sum(axis=(1, 2))
        # Every target then runs from 0 to 1: a class's yes and its no, or its share of a place's cells.
        return cls(gram, with_ones.reshape(len(gram), -1) * len(classes) if yes_or_no else with_ones.sum(axis=2))

    @property
    def rows(self) -> float:
        return float(self.gram[-1, -1])

    @property
    def targets(self) -> Array:
        targets: Array = self.cross[-1]
        return targets

    @property
    def power(self) -> float:
        """The squared length of its mean row."""
        return float(self.gram.diagonal()[:-1].sum()) / self.rows

    def plus(self, other: "Sketch", times: float = 1.0) -> "Sketch":
        return Sketch(self.gram + times * other.gram, self.cross + times * other.cross)

    def times(self, factor: float) -> "Sketch":
        return Sketch(factor * self.gram, factor * self.cross)


def total_of(sketches: Sequence[Sketch]) -> Sketch:
    total = sketches[0]
    for sketch in sketches[1:]:
        total = total.plus(sketch)
    return total


class Verdict(NamedTuple):
    """The first two are 1 if a head scores a station's labels as it does the others', and 0 by chance."""

    without: float
    """Under the head solved from the others."""
    within: float
    """Under the head solved with it."""
    cost: float
    """What the others' labels lose from its being in, for each part that its own gain."""
    evidence: float
    """How far `without` is below 1, in standard errors."""


class Heads:
    """Those of a total, and of that total less any one station."""

    def __init__(self, total: Sketch) -> None:
        mean = total.gram[-1, :-1] / total.rows
        covariance = total.gram[:-1, :-1] / total.rows - np.outer(mean, mean)
        variance = covariance.diagonal().clip(min=0)
        variance = variance + 1e-6 * variance.mean() + 1e-10 * mean**2 + 1e-30
        spectrum = np.linalg.eigvalsh(covariance / np.sqrt(np.outer(variance, variance))).clip(min=0)
        leverages = (spectrum / (spectrum + _RIDGES[:, None])).sum(axis=1) / total.rows
        weakest = min(int(np.count_nonzero(leverages > _FREEDOM)), len(_RIDGES) - 1)
        self._total = total
        self._leverage = min(float(leverages[weakest]), _FREEDOM)
        self._penalty = np.diag(np.append(variance * _RIDGES[weakest], 0))
        self._joint = self._solved(total)

    def _solved(self, sums: Sketch) -> Array:
        return np.linalg.solve(sums.gram + sums.rows * self._penalty, sums.cross)

    def verdict(self, own: Sketch) -> Verdict | None:
        """None if the others know nothing of its classes."""
        others = self._total.plus(own, -1)
        is_known = others.targets > 1e-9 * self._total.targets
        if others.rows < 1:
            return None
        head, chance = self._solved(others), others.targets / others.rows
        # By class: how far above chance the head scores the images that it was solved from, and would score new ones.
        fitted = is_known * ((head * others.cross).sum(axis=0) / others.targets.clip(min=1e-30) - chance).clip(min=0)
        fresh = ((fitted - self._leverage * (1 - chance)) / (1 - self._leverage)).clip(min=0)
        if (expected := float(fresh @ own.targets)) <= 0:
            return None
        without, within = (float((each * own.cross).sum() - chance @ own.targets) for each in (head, self._joint))
        lost = float(((head - self._joint) * others.cross).sum())
        error = 0.3 * float(np.sqrt(own.targets.sum()))  # One image's score varies by about that much.
        cost = lost / (within - without) if within > without else 0.0
        return Verdict(without / expected, within / float(fitted @ own.targets), cost, (expected - without) / error)
