"""The two parts of a Gram matrix: what the classes' means explain, and the scatter of the rows about those means."""

import numpy as np

from fedrs_common.solve import triangle
from fedrs_common.solve.statistics import Statistics
from fedrs_common.tensors import Array


def divided(values: Array, divisors: Array) -> Array:
    """Divide, and give zero where the divisor is zero."""
    return np.where(divisors != 0, values / np.where(divisors != 0, divisors, 1), 0.0)


def between_classes(cross: Array, targets: Array) -> Array:
    """Return the part that the classes' means explain, from arrays with all targets along one axis."""
    explained: Array = divided(cross, targets) @ cross.T
    return explained


def within_classes(statistics: Statistics) -> Array:
    """Return the scatter of the features about their classes' means."""
    matrix: Array = triangle.to_matrix(statistics.gram, statistics.width) - between_classes(*statistics.flat())
    return matrix
