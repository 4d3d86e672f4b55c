"""Gaussian noise from the system's secret source."""

import os

import numpy as np

from fedrs_common.tensors import Array, Arrays, Tensors


def uniform(count: int) -> Array:
    """Secret draws from (0, 1], with all of a float's 53 bits."""
    return ((np.frombuffer(os.urandom(8 * count), np.uint64) >> 11) + 1) / 2.0**53


def gaussian(like: Arrays, deviation: float) -> Tensors:
    """Box and Muller's transform. No seed can reproduce it."""

    def draw(array: Array) -> Array:
        pairs = (array.size + 1) // 2
        radius, angle = deviation * np.sqrt(-2 * np.log(uniform(pairs))), 2 * np.pi * uniform(pairs)
        values = np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])
        return values[: array.size].reshape(array.shape).astype(array.dtype)

    return Tensors(like).map(draw)
