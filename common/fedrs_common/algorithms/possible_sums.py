"""Whether any images at all could have given Fed3R's sums."""

import numpy as np

from fedrs_common.algorithms import scatter
from fedrs_common.errors import ImpossibleError
from fedrs_common.tensors import Array, Arrays

_ROUNDING = 1e-6
"""As a share of each feature's sum of squares."""


def require(sums: Arrays, error: float, *, whole: bool) -> None:
    """Images scatter about their classes' means, and no direction has a negative share of that scatter.

    `error` is how far each number may have been moved. Unless the matrix is `whole`, only its diagonal is exact.
    """
    gram, cross, classes = sums["gram"], sums["cross"], sums["classes"]
    if np.abs(cross[:, classes == 0]).max(initial=0) > 1e-3:
        raise ImpossibleError("its statistics have features of a class of which they count no image")
    squares = scatter.diagonal_of(gram, len(cross))
    allowed = _ROUNDING * squares.clip(min=0) + 4 * len(cross) * error + np.finfo(np.float32).tiny
    explained = (np.square(cross) / classes.clip(min=1)).sum(axis=1)
    if not (squares + allowed >= explained).all() or (whole and not _is_definite(gram, cross, classes, allowed)):
        raise ImpossibleError(
            "no images could give its statistics: their Gram matrix is too small for their class sums, "
            "which leaves a negative variance"
        )


def _is_definite(gram: Array, cross: Array, classes: Array, allowed: Array) -> bool:
    matrix = scatter.within(gram, cross, classes)
    matrix[np.diag_indices_from(matrix)] += allowed
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True
