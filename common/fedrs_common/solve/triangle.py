"""A symmetric matrix that is kept as its upper triangle, row after row."""

import numpy as np

from fedrs_common.tensors import Array


def of(matrix: Array) -> Array:
    upper: Array = matrix[np.triu_indices(len(matrix))]
    return upper


def to_matrix(upper: Array, width: int) -> Array:
    matrix = np.zeros((width, width))
    matrix[np.triu_indices(width)] = upper
    return matrix + np.triu(matrix, 1).T


def at(upper: Array, width: int, rows: Array, columns: Array) -> Array:
    """Return the entries at these places, none of which may lie below the diagonal."""
    entries: Array = upper[rows * width - rows * (rows + 1) // 2 + columns]
    return entries
