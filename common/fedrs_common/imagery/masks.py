"""Which of an image's patches are visible. Patches are numbered row by row."""

import hashlib
import math

import numpy as np

from fedrs_common.tensors import Array


def at_random(side: int, visible: int, seed: int, content: bytes) -> Array:
    """The first patches of an order fixed by the seed and the content, so masks nest across ratios."""
    ranks = hashlib.shake_256(b"%d:" % seed + hashlib.sha256(content).digest()).digest(8 * side**2)
    return np.sort(np.argsort(np.frombuffer(ranks, "<u8"), kind="stable")[:visible])


def on_lattice(side: int, visible: int) -> Array:
    """The crossings of evenly spread rows and columns, the same for every image. `visible` is a square number."""
    count = math.isqrt(visible)
    lines = (2 * np.arange(count) + 1) * side // (2 * count)
    return (side * lines[:, None] + lines).ravel()
