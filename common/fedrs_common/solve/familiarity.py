"""A coarse summary of what a head was solved from, which tells whether a row of features is like it.

A row is unfamiliar if no class scores it well, and the more so the further it lies off the features' main axes. The
summary is a few rounded vectors, from which no Gram matrix or class's mean follows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedrs_common.solve import ridge as ridges
from fedrs_common.solve.scatter import divided
from fedrs_common.tensors import Array, Arrays, Spec, Tensors

PREFIX = "familiarity"
FEWEST_ROWS = 50
"""With fewer, the summary would say more of single samples than of their kind."""
_MOST_AXES, _ROWS_AN_AXIS = 24, 50
_STEPS_AN_OCTAVE, _CENTRE_STEP, _AXIS_STEP, _SCORE_STEP = 4, 1 / 2, 1 / 2, 1 / 16
"""The scales, the centre and the axes are rounded far more coarsely than one sample moves them."""
_NO_SCALE = np.iinfo(np.int16).min

# Sums do not show the tails, so these were measured. With them, about one new row in twenty is unfamiliar.
_LEAST_SCORE = 0.47
"""The best class's score must reach this share of its usual size."""
_FOR_DISTANCE = 0.8
"""The score must be higher by so much, times the logarithm of how many times further off than usual a row lies."""
_SCORE_OF_SEVERAL = 0.97
"""Where a row has several labels or cells, no class need be best. All get this score, and distance alone decides."""
_IF_SPARSE = 2.0
"""Features that are mostly zero scatter with long tails, so their rows may lie this many times as far off."""
_FRESH_DISTANCE = 2.5
"""A new row lies further off the axes than those that gave them, by this times the axes for each row."""


def layout(classes: int, width: int) -> dict[str, Spec]:
    specs = {
        "scales": ((width,), np.int16),
        "centre": ((width,), np.int32),
        "axes": ((_MOST_AXES, width), np.int8),
        "weight": ((classes, width), np.int16),
        "steps": ((classes,), np.float32),
        "bias": ((classes,), np.float32),
        "distance": ((1,), np.float32),
    }
    return {f"{PREFIX}.{name}": Spec(shape, np.dtype(dtype)) for name, (shape, dtype) in specs.items()}


def axis_count(regression: ridges.Regression) -> int:
    return min(_MOST_AXES, int(regression.rows // _ROWS_AN_AXIS), int(np.count_nonzero(regression.scale)) // 4)


def summary(regression: ridges.Regression, weight: Array, bias: Array, distance: float | None = None) -> Tensors:
    """Return the tensors for a model file, or none if there are too few rows.

    `weight` and `bias` give scores of which the best is usually 1. `distance` is the usual square of a row's distance
    from the axes, where the regression cannot tell it.
    """
    if regression.rows < FEWEST_ROWS or not regression.scale.any():
        return Tensors()
    width, varies = len(regression.mean), regression.scale > 0
    scales = np.where(varies, np.rint(_STEPS_AN_OCTAVE * np.log2(np.where(varies, regression.scale, 1))), _NO_SCALE)
    scale = np.exp2(scales / _STEPS_AN_OCTAVE)
    centre = np.rint(regression.mean * scale / _CENTRE_STEP)
    count = axis_count(regression)
    every = regression.axes.T[::-1] * divided(scale, regression.scale)
    axes = np.zeros((_MOST_AXES, width))
    axes[:count] = np.rint(every[:count] * np.sqrt(varies.sum()) / _AXIS_STEP).clip(-127, 127)
    if distance is None:
        basis = _orthonormal(axes)
        off_axes = regression.spectrum[::-1] @ _distances(every, basis)
        off_centre = _distances(regression.mean * scale - centre * _CENTRE_STEP, basis)
        distance = float(off_axes * (1 + _FRESH_DISTANCE * (count + 1) / regression.rows) + off_centre)
    standard = divided(weight, scale)
    steps = _SCORE_STEP * np.sqrt(np.square(standard).mean(axis=1))
    rounded = np.rint(divided(standard, steps[:, None]))
    at_centre = bias + weight @ regression.mean
    bias = at_centre - steps * (rounded @ (regression.mean * scale - centre * _CENTRE_STEP))
    arrays = scales, centre, axes, rounded, steps, bias, np.array([distance])
    specs = layout(len(bias), width)
    return Tensors({name: array.astype(specs[name].dtype) for name, array in zip(specs, arrays, strict=True)})


def of_ridge(regression: ridges.Regression, ridge: float, shape: tuple[int, ...]) -> Tensors:
    """Summarise exact statistics, whose targets have that shape."""
    if len(shape) > 1:
        return summary(regression, np.zeros((shape[0], len(regression.mean))), np.full(shape[0], _SCORE_OF_SEVERAL))
    weight, bias = ridges.coefficients(regression, ridge)
    explained = np.square(regression.projected).sum(axis=1) @ (1 / (regression.spectrum + ridge))
    fitted = float(explained + regression.prior @ regression.prior)
    # That is the mean score of a row's own class. A new row lacks the part that is owed to the row's own label.
    leverage = min(ridges.freedom(regression, ridge) / regression.rows, 0.9)
    usual = max((fitted - leverage) / (1 - leverage), 1 / shape[0])
    return summary(regression, weight / usual, bias / usual)


@dataclass(frozen=True, eq=False)
class Familiarity:
    scale: Array
    centre: Array
    basis: Array
    weight: Array
    bias: Array
    distance: float

    @classmethod
    def of(cls, tensors: Arrays, *, is_sparse: bool = False) -> Self:
        """Read a summary. The features of the model `pixels` are sparse."""
        scales, centre, axes, weight, steps, bias, distance = (tensors[name] for name in layout(0, 0))
        scale = np.exp2(scales / _STEPS_AN_OCTAVE)
        arrays = scale, centre * _CENTRE_STEP, _orthonormal(axes), weight * steps[:, None], bias
        scale, centre, basis, weight, bias = (array.astype(np.float32) for array in arrays)
        return cls(scale, centre, basis, weight, bias, distance.item() * (_IF_SPARSE if is_sparse else 1))

    def excess(self, rows: Array) -> Array:
        """Return for each row, along the last axis, a number that is above zero if the row is unfamiliar."""
        standard = rows * self.scale - self.centre
        further = (_distances(standard, self.basis) / max(self.distance, 1e-30)).clip(min=1)
        best = (standard @ self.weight.T + self.bias).max(axis=-1).clip(max=1)
        return np.asarray(_LEAST_SCORE + _FOR_DISTANCE * np.log(further) - best)


def _orthonormal(axes: Array) -> Array:
    return np.asarray(np.linalg.qr(axes[axes.any(axis=1)].T.astype(np.float64))[0].T)


def _distances(rows: Array, basis: Array) -> Array:
    """Return the square of each row's distance from the span of the basis."""
    along = rows @ basis.T
    return np.asarray(np.vecdot(rows, rows) - np.vecdot(along, along))
