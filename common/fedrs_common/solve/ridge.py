"""Ridge regression from features to targets, such as one-hot labels, worked out from their statistics."""

from dataclasses import dataclass

import numpy as np

from fedrs_common.solve import triangle
from fedrs_common.solve.statistics import Statistics
from fedrs_common.tensors import Array

CANDIDATES = np.logspace(-4, 2, 49)
# With weights drawn at random, the best ridge is features / rows, times the labels' ratio of noise to signal.
# These are the least such ratio that is believed, and the least that is assumed when cross-validation is not.
_CREDIBLE_NOISE, _ASSUMED_NOISE = 0.1, 0.5
_ROUNDING_MARGIN = 3
"""How many times the error of rounded statistics a tuned ridge is at least. A weaker one would fit that error."""


@dataclass(frozen=True)
class Regression:
    """The problem on standardised features, along their principal axes, where each ridge is solved by a division."""

    rows: float
    prior: Array
    """Each target's mean, which for a class is its share of the rows."""
    variance: float
    """The sum of the targets' variances."""
    mean: Array
    scale: Array
    """One over each feature's deviation, or zero if it does not vary."""
    axes: Array
    spectrum: Array
    """The variance along each axis."""
    projected: Array
    """The covariance of each axis with each target."""
    rounding_error: float = 0.0
    """How far rounding may have moved the variance along an axis."""


def standardise(statistics: Statistics, *, rounded: bool = False) -> Regression:
    (cross, targets), rows = statistics.flat(), statistics.rows
    mean, prior = cross.sum(axis=1) / rows, targets / rows
    covariance = triangle.to_matrix(statistics.gram / rows, statistics.width) - np.outer(mean, mean)
    variance = covariance.diagonal()
    # A feature that hardly varies gets no weight, so that its rounding error is not magnified.
    varies = variance > 1e-6 * variance.mean() + 1e-10 * mean**2
    scale = varies / np.sqrt(np.where(varies, variance, 1.0))
    spectrum, axes = np.linalg.eigh(covariance * np.outer(scale, scale))
    projected = axes.T @ ((cross / rows - np.outer(mean, prior)) * scale[:, None])
    # No variance is negative, so the most negative one shows the error. Only the mean of those within it is known.
    error = max(0.0, -float(spectrum[0])) if rounded else 0.0
    if error:
        spectrum[spectrum < error] = spectrum[spectrum < error].mean()
    unexplained = float(1 / statistics.choices - prior @ prior)
    return Regression(rows, prior, unexplained, mean, scale, axes, spectrum.clip(0), projected, error)


def freedom(regression: Regression, ridge: float) -> float:
    """The fit's effective number of parameters for each class, with the bias."""
    return float(1 + (1 / (regression.spectrum + ridge)) @ regression.spectrum)


def expected_error(regression: Regression, ridge: float) -> float:
    """The squared error on a new row, by generalised cross-validation."""
    inverse = 1 / (regression.spectrum + ridge)
    explained = (inverse + ridge * inverse**2) @ (regression.projected**2).sum(axis=1)
    residual = regression.variance - explained
    unspent = 1 - freedom(regression, ridge) / regression.rows
    return float(max(residual, 1e-12) / max(unspent, 1e-6) ** 2)


def best_of(regression: Regression, ridges: Array) -> float:
    return float(min(ridges, key=lambda ridge: expected_error(regression, ridge)))


def choose(regression: Regression) -> float:
    """The ridge with the least expected error, or a stronger one if that comes near to interpolating the rows.

    Generalised cross-validation takes all images to be equally hard to predict. Near copies, such as scenes of open
    water, predict each other, so a fit through every image looks faultless. Sums cannot show which images they are.
    """
    features_per_row = np.count_nonzero(regression.scale) / regression.rows
    candidates = CANDIDATES.clip(min=_ROUNDING_MARGIN * regression.rounding_error)
    best = best_of(regression, candidates)
    if best >= _CREDIBLE_NOISE * features_per_row and freedom(regression, best) <= regression.rows / 2:
        return best
    return best_of(regression, candidates.clip(min=_ASSUMED_NOISE * features_per_row))


def coefficients(regression: Regression, ridge: float) -> tuple[Array, Array]:
    """Return the weight and the bias, for features as they were before standardising."""
    inverse = 1 / (regression.spectrum + ridge)
    weight = (regression.axes @ (regression.projected * inverse[:, None])).T * regression.scale
    return weight, regression.prior - weight @ regression.mean
