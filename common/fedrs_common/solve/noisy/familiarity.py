"""The summary of what is familiar, from noisy statistics. It follows from them alone, and so costs no privacy."""

import numpy as np

from fedrs_common.solve import familiarity, triangle
from fedrs_common.solve import ridge as ridges
from fedrs_common.solve.noisy.statistics import NoisyStatistics
from fedrs_common.solve.scatter import divided
from fedrs_common.tensors import Array, Tensors

_SHORTENED = 0.72
"""About how much of the samples' scatter is left after each has been held to its bound."""
_ANY_DISTANCE = 1e30
_FRESH_SCORE = 0.93
"""Bounds weigh a class's usual samples most, so that new ones score a little lower than its mean."""


def summary(statistics: NoisyStatistics, shape: tuple[int, ...], axes: Array, spectrum: Array, ridge: float) -> Tensors:
    """`axes`, `spectrum` and `ridge` are of the covariance, as the head has it with the noise taken out."""
    counts, noise = statistics.counts * statistics.is_known, statistics.mean_variances
    # Several labels or cells would be judged by distance alone, whose usual size the noise leaves too uncertain.
    if counts.shape != shape or not counts.any():
        return Tensors()
    prior, within = counts / counts.sum(), spectrum + ridge
    centre = prior @ statistics.means
    offsets = (statistics.means - centre) @ axes
    total, turns = np.linalg.eigh(np.diag(within) + (offsets.T * prior) @ offsets)
    unit = float(total.mean())
    scale, projected = np.full(len(centre), unit**-0.5), (offsets @ turns).T * prior / unit**0.5
    regression = ridges.Regression(counts.sum(), prior, 0.0, centre, scale, axes @ turns, total / unit, projected)

    on_axes = spectrum @ np.square(turns[:, ::-1][:, : familiarity.axis_count(regression)]).sum(axis=1)
    # A noisy mean points beside the true one, whose samples are therefore further off its axis.
    lengths, of_noise = np.vecdot(offsets, offsets), statistics.width * noise
    missed = prior @ (of_noise * (1 - divided(of_noise, lengths)).clip(min=0))
    scatter = _trace(statistics)
    distance = (max(scatter - on_axes, scatter / 3) / _SHORTENED + missed) / unit if scatter > 0 else _ANY_DISTANCE

    weight, bias = ridges.coefficients(regression, 0.0)
    # A class's mean has been fitted with its noise, which its new samples lack.
    real = (1 - divided(noise * (1 / within).sum(), np.square(offsets) @ (1 / within))).clip(min=0)
    usual = max(_FRESH_SCORE * float(prior @ (prior + real * np.vecdot(weight @ axes, offsets))), 1 / len(counts))
    return familiarity.summary(regression, weight / usual, bias / usual, distance)


def _trace(statistics: NoisyStatistics) -> float:
    """Return the mean square of a sample's distance from its centre, or zero if only means were released."""
    diagonal = np.arange(statistics.width)
    total = triangle.at(statistics.scatter, statistics.width, diagonal, diagonal).sum()
    return float(divided(total, statistics.scatter_weight))
