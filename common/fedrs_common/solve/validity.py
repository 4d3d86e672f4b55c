"""Whether any rows at all could have given some statistics."""

import numpy as np

from fedrs_common.errors import ImpossibleError
from fedrs_common.solve import scatter
from fedrs_common.solve.statistics import Statistics
from fedrs_common.tensors import Array

_ROUNDING = 1e-6
"""The error that is always allowed, as a share of each feature's sum of squares."""


def require_possible(statistics: Statistics, error: float = 0.0, *, diagonal_only: bool = False) -> None:
    """Raise ImpossibleError if the scatter about the classes' means is negative in some direction.

    `error` is how far each number may have been moved. `diagonal_only` is for a Gram matrix whose other entries
    were rounded by more than that.
    """
    (cross, targets), squares = statistics.flat(), statistics.squares
    if np.abs(cross[:, targets == 0]).max(initial=0) > 1e-3:
        raise ImpossibleError("its statistics have features of a class of which they count no image")
    allowed = _ROUNDING * squares.clip(min=0) + 4 * statistics.width * error + np.finfo(np.float32).tiny
    explained = (np.square(cross) / targets.clip(min=1)).sum(axis=1)
    if not (squares + allowed >= explained).all() or not (diagonal_only or _is_definite(statistics, allowed)):
        raise ImpossibleError(
            "no images could give its statistics: their Gram matrix is too small for their class sums, "
            "which leaves a negative variance"
        )


def _is_definite(statistics: Statistics, allowed: Array) -> bool:
    matrix = scatter.within_classes(statistics)
    matrix[np.diag_indices_from(matrix)] += allowed
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True
