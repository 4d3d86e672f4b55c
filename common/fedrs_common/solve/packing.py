"""Statistics in few bytes: a rounded factor for a plain sum, and residues for a sum under secure aggregation.

Each form rounds coarsely only the scatter of the features about their classes' means. That is the large part of the
statistics, and the part that a ridge blurs anyway. Both forms are worked out from the statistics alone, and so disclose
no more than those do.
"""

from collections.abc import Iterable

import numpy as np

from fedrs_common.errors import ImpossibleError
from fedrs_common.solve import triangle
from fedrs_common.solve.scatter import between_classes, divided, within_classes
from fedrs_common.solve.statistics import Statistics, row_weights
from fedrs_common.tensors import Array, Arrays, Tensors, summed

# In deviations of one row's feature, so that the error stays a small part of that of sampling, however many rows.
_FACTOR_STEP, _CLASS_STEP = 1 / 3, 1 / 16
_FINER_FOR_SEVERAL_TARGETS = 8
"""Where a row has several targets, their means explain little, and the head rests on the scatter itself."""
_LARGEST = 2**15 - 1
_LEAST_SPREAD = 2.0**-24
_HEADROOM = 8
"""How many times the surveyed scatter a cohort's may be. It is under six, however the stations differ."""


def to_factor(statistics: Statistics) -> Tensors:
    """Pack for a plain sum, as a rounded square root of the scatter. Its rank is at most the number of rows.

    However coarsely it is rounded, it gives the statistics of some set of rows, so a total cannot be indefinite.
    """
    (cross, targets), width, squares = statistics.flat(), statistics.width, statistics.squares
    finer = 1 if statistics.targets.ndim == 1 else _FINER_FOR_SEVERAL_TARGETS
    rows = max(targets.sum(), 1)
    mean = cross.sum(axis=1) / rows
    offsets = divided(cross - np.outer(mean, targets), np.sqrt(targets))
    between = np.square(offsets).sum(axis=1)
    class_step = (_CLASS_STEP / finer * np.sqrt(between / rows)).astype(np.float32)

    rest = squares - rows * mean**2 - between
    varies = np.flatnonzero(rest > 1e-12 * squares)  # Less is the error of the subtraction.
    factor, factor_step = np.zeros((width, width), np.int16), np.zeros(width, np.float32)
    if len(varies):
        scatter = within_classes(statistics)[np.ix_(varies, varies)]
        lengths = np.sqrt(rest[varies])
        freedom = max(rows - np.count_nonzero(targets), 1)
        root = _root(scatter / np.outer(lengths, lengths))
        factor[: len(root), varies] = np.rint(root * min(finer * np.sqrt(freedom) / _FACTOR_STEP, _LARGEST / 2))
        # This step gives each feature its own variance back, which rounding would have enlarged.
        factor_step[varies] = divided(lengths, np.linalg.norm(factor[: len(root), varies], axis=0))
    return Tensors(
        classes=statistics.targets,
        mean=mean.astype(np.float32),
        offsets=np.rint(divided(offsets.T, class_step)).astype(np.int32),
        class_step=class_step,
        factor=factor,
        factor_step=factor_step,
    )


def _root(correlation: Array) -> Array:
    """Return rows with this Gram matrix: its principal axes, or a triangle if that is smaller."""
    spectrum, axes = np.linalg.eigh(correlation)
    kept = np.flatnonzero(spectrum > 1e-9)[::-1]
    root: Array = (axes[:, kept] * np.sqrt(spectrum[kept])).T
    return np.asarray(np.linalg.qr(root, mode="r")) if 3 * len(root) > len(correlation) else root


def from_factor(packed: Arrays) -> Statistics:
    targets, factor = packed["classes"].ravel(), packed["factor"]
    offsets = packed["offsets"].T * packed["class_step"][:, None].astype(np.float64)
    cross = np.outer(packed["mean"], targets) + offsets * np.sqrt(targets)
    root = factor[factor.any(axis=1)] * packed["factor_step"].astype(np.float64)
    gram = triangle.of(root.T @ root + between_classes(cross, targets))
    return Statistics(gram, cross.reshape(-1, *packed["classes"].shape), packed["classes"])


def survey(batches: Iterable[tuple[Array, Array]]) -> Tensors:
    """Say roughly where each feature lies and how far it scatters. A cohort's sum of these sets its grid.

    All is rounded coarsely, as a coordinator that surveys two cohorts can subtract them: the scatter and the number of
    rows to powers of two, and the mean to about its deviation.
    """
    moments = summed(_moments(rows.astype(np.float64), row_weights(targets)) for rows, targets in batches)
    count, squares = max(round(moments["rows"].item()), 1), moments["squares"]
    # A few rows would give themselves away, so their distance from zero stands in for their scatter.
    scatter = squares - moments["total"] ** 2 / count + squares * max(count**-2, 1e-6)
    spread, rows = _power_of_two(scatter.clip(min=_LEAST_SPREAD)), _power_of_two(np.asarray(float(count)))
    step = _power_of_two(np.sqrt(spread / rows))
    mean = np.rint(moments["total"] / count / step) * step
    return Tensors(spread=spread, rows=rows, total=rows * mean, squares=rows * mean**2)


def _power_of_two(values: Array) -> Array:
    return np.asarray(np.exp2(np.rint(np.log2(values))))


def _scatter_of_cohort(surveyed: Arrays) -> Array:
    """Return each feature's rough scatter within the stations, or half of that with the scatter between them."""
    between = surveyed["squares"] - surveyed["total"] ** 2 / max(float(surveyed["rows"]), 1)
    scatter: Array = np.maximum(surveyed["spread"], (surveyed["spread"] + between) / 2).clip(min=_LEAST_SPREAD)
    return scatter


def _moments(rows: Array, weights: Array) -> Tensors:
    return Tensors(rows=np.asarray(weights.sum()), total=weights @ rows, squares=weights @ np.square(rows))


def to_residues(statistics: Statistics, surveyed: Arrays) -> Tensors:
    """Pack for a sum under secure aggregation, with the Gram matrix on the cohort's grid and modulo 2^16.

    The high bits need not travel. They are those of the part that the classes' means explain, which is sent exactly.
    """
    # Eighths are summed without error, so the coordinator gets the very grid back, whatever it has forgotten.
    grid = np.rint(8 * np.log2(_scatter_of_cohort(surveyed))) / 8
    return Tensors(
        classes=statistics.targets,
        cross=statistics.cross,
        squares=statistics.squares,
        residues=np.rint(statistics.gram / triangle.of(_steps(grid))).astype(np.int64).astype(np.uint16),
        grid=grid,
        stations=np.array(1.0),
    )


def _steps(grid: Array) -> Array:
    side = np.sqrt(np.exp2(grid) * _HEADROOM / _LARGEST)
    return np.outer(side, side)


def from_residues(packed: Arrays) -> Statistics:
    """Unpack the residues of one station, or a cohort's sum of them."""
    targets, cross, stations = packed["classes"], packed["cross"], packed["stations"]
    steps = _steps(packed["grid"] / stations)
    between = between_classes(cross.reshape(len(cross), -1), targets.ravel())
    expected = np.rint(between / steps)
    wrapped = triangle.to_matrix(packed["residues"], len(cross)) - expected
    gram = (expected + (wrapped + 2**15) % 2**16 - 2**15) * steps
    # No entry of a scatter is larger than its diagonal allows, so these are all that can have wrapped around.
    if ((packed["squares"] - between.diagonal()) / steps.diagonal() > _LARGEST - stations).any():
        raise ImpossibleError("the features scatter far more than their survey said")
    np.fill_diagonal(gram, packed["squares"])
    return Statistics(triangle.of(gram), cross, targets)
