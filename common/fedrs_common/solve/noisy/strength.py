"""How far a federation's samples stand out from its noise, as known before any statistics are released.

A *strength* is the samples of a class for each deviation of the noise on its sum.
"""

import math
from collections.abc import Sequence

import numpy as np

LEAST = 20
"""Under this, a model is far worse than its samples deserve. UC Merced's is then right about 60% of the time."""
_FOR_SCATTER, _FOR_HALF = 20, 450
"""Under the first, all of a batch's cost goes to the classes' means. From the second, half goes to the scatter."""


def deviation(cost: float) -> float:
    """Return the deviation of the noise that costs so much, on sums to which a sample adds at most 1."""
    return 1 / math.sqrt(2 * cost)


def of_batches(samples: Sequence[float], classes: int, cost: float) -> float:
    """Return the strength of batches of these sizes, each of which has all classes and a noise of its own."""
    return float(np.linalg.norm(samples)) / classes / deviation(cost)


def of_shared_noise(samples: float, noises: float, classes: int, cost: float) -> float:
    """Return the strength of masked sums whose shares of noise add up to so many whole ones."""
    return samples / classes / math.sqrt(noises) / deviation(cost)


def scatter_share(strength: float) -> float:
    """Return the share of a batch's cost to spend on the scatter."""
    return 0.0 if strength < _FOR_SCATTER else 0.5 * math.sqrt(min(1.0, strength / _FOR_HALF))


def shared_scatter_share(strength: float) -> float:
    """A masked sum has room for the scatter in any case."""
    return scatter_share(max(strength, _FOR_SCATTER))
