"""The Gaussian mechanism for statistics, and what it costs a sample. OpenDP draws the noise and does the accounting.

A cost is the rho of zero-concentrated differential privacy (Bun and Steinke, 2016), because such costs add up. The
noise is the discrete Gaussian of Canonne, Kamath and Steinke (2020), drawn in exact arithmetic from a secret source.
"""

import functools
import math
from typing import Any

import numpy as np

from fedrs_common.solve.noisy.sums import STEP
from fedrs_common.tensors import Array

_AT_A_TIME = 2**16
_HALVINGS = 40


def _mechanism(scale: float) -> Any:
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    integers = domains.vector_domain(domains.atom_domain(T="i64"))
    return measurements.make_gaussian(integers, metrics.l2_distance(T="f64"), scale)


def epsilon_of(cost: float, delta: float) -> float:
    from opendp import combinators

    if not cost:
        return 0.0
    converted: Any = combinators.make_zCDP_to_approxDP(_mechanism((2 * cost) ** -0.5))
    return float(converted.map(1.0).epsilon(delta))


@functools.cache
def cost_of(epsilon: float, delta: float) -> float:
    """Return the largest cost that stays within an epsilon."""
    low, high = math.log(1e-12), math.log(epsilon + 1)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if epsilon_of(math.exp(middle), delta) <= epsilon else (low, middle)
    return math.exp(low)


class Gaussian:
    """Adds the noise of one release, which may have several steps. Together they cannot pass its cost."""

    def __init__(self, cost: float, shared_by: int = 1) -> None:
        """With `shared_by`, the release is seen only in a sum with those of so many stations, this one included."""
        self._cost = cost
        self._shared_by = shared_by
        self._share_left = 1.0

    def __call__(self, sums: Array, share: float) -> tuple[Array, float]:
        """Return sums that no sample moves by more than 1, with noise for a share of the cost, and its deviation."""
        self._share_left -= share
        if self._share_left < -1e-12:
            raise RuntimeError("the steps of a release cost more than it has paid")
        # Rounding to the grid can move each value by one step more, and the error of a float's sum by far less.
        reach = 1 / STEP + math.sqrt(sums.size) + 1
        scale = reach / math.sqrt(2 * self._cost * share * self._shared_by)
        steps = np.rint(sums.ravel() / STEP).astype(np.int64)
        return self._added(steps, scale).reshape(sums.shape) * STEP, scale * STEP

    def _added(self, steps: Array, scale: float) -> Array:
        mechanism = _mechanism(scale)
        return np.concatenate([mechanism(some) for some in np.split(steps, range(_AT_A_TIME, len(steps), _AT_A_TIME))])
