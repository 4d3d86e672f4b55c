"""How well a station's labels agree with the head solved from the other stations. It follows from their statistics."""

from typing import NamedTuple

import numpy as np

from fedrs_common.solve.statistics import Statistics
from fedrs_common.tensors import Array

_RIDGES = np.logspace(-2, 4, 49)
_MOST_FREEDOM = 0.1
"""The effective parameters that a head may have for each row. With more, it could learn wrong labels by heart."""
_SCORE_DEVIATION = 0.3
"""About how much the score of one row varies."""


class Verdict(NamedTuple):
    """A score is 1 if a head suits the station's labels as well as the others', and 0 if it does by chance alone."""

    score_without: float
    """The score of the station's labels under the head solved from the others."""
    score_within: float
    """Their score under the head solved from all."""
    cost: float
    """What the others' labels lose from the station's being in, for each part that its own gain."""
    evidence: float
    """How far `score_without` is below 1, in standard errors."""


class _Equations(NamedTuple):
    """The normal equations of a head, with a last feature that is always one. Every target runs from 0 to 1."""

    gram: Array
    cross: Array

    @staticmethod
    def of(statistics: Statistics) -> "_Equations":
        gram, cross = statistics.with_ones()
        return _Equations(gram, cross.reshape(len(gram), -1) * statistics.choices)

    @property
    def rows(self) -> float:
        return float(self.gram[-1, -1])

    @property
    def targets(self) -> Array:
        targets: Array = self.cross[-1]
        return targets


class LeaveOneOut:
    """The head of a total, beside the heads of that total less any one station."""

    def __init__(self, statistics: Statistics) -> None:
        self._total = total = _Equations.of(statistics)
        mean = total.gram[-1, :-1] / total.rows
        covariance = total.gram[:-1, :-1] / total.rows - np.outer(mean, mean)
        variance = covariance.diagonal().clip(min=0)
        variance = variance + 1e-6 * variance.mean() + 1e-10 * mean**2 + 1e-30
        spectrum = np.linalg.eigvalsh(covariance / np.sqrt(np.outer(variance, variance))).clip(min=0)
        leverages = (spectrum / (spectrum + _RIDGES[:, None])).sum(axis=1) / total.rows
        weakest = min(int(np.count_nonzero(leverages > _MOST_FREEDOM)), len(_RIDGES) - 1)
        self._leverage = min(float(leverages[weakest]), _MOST_FREEDOM)
        self._penalty = np.diag(np.append(variance * _RIDGES[weakest], 0))
        self._joint = self._solved(total)

    def _solved(self, equations: _Equations) -> Array:
        return np.linalg.solve(equations.gram + equations.rows * self._penalty, equations.cross)

    def verdict(self, station: Statistics) -> Verdict | None:
        """Judge a station that is in the total. Return None if the others know nothing of its classes."""
        own = _Equations.of(station)
        others = _Equations(self._total.gram - own.gram, self._total.cross - own.cross)
        is_known = others.targets > 1e-9 * self._total.targets
        if others.rows < 1:
            return None
        head, chance = self._solved(others), others.targets / others.rows
        # By class: how far above chance the head scores the rows that it was solved from, and would score new ones.
        fitted = is_known * ((head * others.cross).sum(axis=0) / others.targets.clip(min=1e-30) - chance).clip(min=0)
        fresh = ((fitted - self._leverage * (1 - chance)) / (1 - self._leverage)).clip(min=0)
        if (expected := float(fresh @ own.targets)) <= 0:
            return None
        without, within = (float((each * own.cross).sum() - chance @ own.targets) for each in (head, self._joint))
        lost = float(((head - self._joint) * others.cross).sum())
        error = _SCORE_DEVIATION * float(np.sqrt(own.targets.sum()))
        cost = lost / (within - without) if within > without else 0.0
        return Verdict(without / expected, within / float(fitted @ own.targets), cost, (expected - without) / error)
