"""95% intervals from counts that add up over stations.

The pixels of a polygon, a block or an image are right and wrong together, so such a *unit* is one sample. Each unit is
hashed into one of a few *groups*, which is the same at every station, and the figure is worked out again without each
group in turn. That is the delete-a-group jackknife: Kott, Journal of Official Statistics 17(4), 2001.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from fedrs_common.tensors import Array

GROUPS = 32
Z = 1.96
_STUDENT = 2.04
"""The 97.5th percentile of Student's t, with one degree of freedom fewer than there are groups."""
_UNSEEN_UNITS = 2
"""A few units that agree show no spread. So a class is allowed this many more, all wrong or all right."""


class Interval(NamedTuple):
    low: float
    high: float

    @classmethod
    def within_bounds(cls, low: float, high: float) -> Self:
        return cls(max(0.0, float(low)), min(1.0, float(high)))

    @classmethod
    def of(cls, figures: Mapping[str, Any]) -> Self | None:
        """Return that of a summary, a record or a report, if it has one."""
        return cls(*figures["interval"]) if figures.get("interval") else None

    def overlaps(self, other: "Interval") -> bool:
        return self.low <= other.high and other.low <= self.high

    def __str__(self) -> str:
        return f"{self.low:.1%} to {self.high:.1%}"


def of_share(right: float, total: float) -> Interval:
    """Return Wilson's interval, which is for samples that are independent."""
    middle = (right + Z**2 / 2) / (total + Z**2)
    reach = Z * math.sqrt(right * (total - right) / total + Z**2 / 4) / (total + Z**2)
    share = right / total  # Rounding must not leave a share of 0 or 1 outside.
    return Interval.within_bounds(min(share, middle - reach), max(share, middle + reach))


def of_mean_share(parts: Array, wholes: Array) -> Interval:
    """Return the interval of the mean share of some classes, from counts with groups in rows and classes in columns."""
    parts, wholes = parts.astype(np.float64), wholes.astype(np.float64)
    shares, has_units = parts.sum(axis=0) / wholes.sum(axis=0), wholes.any(axis=1)
    other_parts, other_wholes = (counts.sum(axis=0) - counts[has_units] for counts in (parts, wholes))
    without_each = np.divide(other_parts, other_wholes, np.tile(shares, (len(other_parts), 1)), where=other_wholes > 0)
    variance = (len(without_each) - 1) * without_each.mean(axis=1).var()
    # Units fall into groups by chance, so the groups' sizes differ more, the fewer the units. This is Kish's number.
    units = wholes.sum(axis=0) ** 2 / (GROUPS * wholes.var(axis=0, ddof=1)).clip(1e-9)
    return of_mean(shares, units, _STUDENT**2 * variance)


def of_mean(figures: Array, units: Array, squared_reach: float) -> Interval:
    """Return the interval of the mean of the classes' figures, each of which rests on so many units."""
    weights = _UNSEEN_UNITS / (units + _UNSEEN_UNITS) / len(figures)
    below, above = (math.sqrt(squared_reach + np.square(room * weights).sum()) for room in (figures, 1 - figures))
    return Interval.within_bounds(figures.mean() - below, figures.mean() + above)
