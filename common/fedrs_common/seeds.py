"""Every random choice in a run follows from its seed and from what the choice is for."""

import hashlib

import numpy as np


def derive(seed: int, *purpose: int | str) -> int:
    """Return a 63-bit seed that is unrelated to the seed of any other purpose."""
    digest = hashlib.sha256(repr((seed, *purpose)).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def generator(seed: int, *purpose: int | str) -> np.random.Generator:
    return np.random.default_rng(derive(seed, *purpose))
