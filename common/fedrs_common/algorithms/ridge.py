"""Ridge regression from features to one-hot labels, worked out from sums over the images."""

from dataclasses import dataclass

import numpy as np

from fedrs_common.tensors import Array

CANDIDATES = np.logspace(-4, 2, 49)
# With weights drawn at random, the best ridge is features / images, times the labels' ratio of noise to signal.
# These are the least such ratio that is believed, and the least that is assumed when cross-validation is not.
_CREDIBLE_NOISE, _ASSUMED_NOISE = 0.1, 0.5


@dataclass(frozen=True)
class Regression:
    """The problem on standardised features, along their principal axes, where each ridge is solved by a division."""

    images: float
    prior: Array
    """Each class's share of the images."""
    mean: Array
    scale: Array
    """One over each feature's deviation, or zero if it does not vary."""
    axes: Array
    spectrum: Array
    """The variance along each axis."""
    projected: Array
    """The covariance of each axis with each class."""


def standardise(gram: Array, cross: Array, classes: Array) -> Regression:
    """Take the upper triangle of the Gram matrix, the features' sums by class, and the images in each class."""
    images, width = classes.sum(), len(cross)
    mean, prior = cross.sum(axis=1) / images, classes / images
    covariance = np.zeros((width, width))
    covariance[np.triu_indices(width)] = gram / images
    covariance += np.triu(covariance, 1).T - np.outer(mean, mean)
    variance = covariance.diagonal()
    # A feature that hardly varies gets no weight, so that its rounding error is not magnified.
    varies = variance > 1e-6 * variance.mean() + 1e-10 * mean**2
    scale = varies / np.sqrt(np.where(varies, variance, 1.0))
    spectrum, axes = np.linalg.eigh(covariance * np.outer(scale, scale))
    projected = axes.T @ ((cross / images - np.outer(mean, prior)) * scale[:, None])
    return Regression(float(images), prior, mean, scale, axes, spectrum.clip(0), projected)


def freedom(regression: Regression, ridge: float) -> float:
    """The fit's effective number of parameters for each class, with the bias."""
    return float(1 + (1 / (regression.spectrum + ridge)) @ regression.spectrum)


def expected_error(regression: Regression, ridge: float) -> float:
    """The squared error on a new image, by generalised cross-validation."""
    inverse = 1 / (regression.spectrum + ridge)
    explained = (inverse + ridge * inverse**2) @ (regression.projected**2).sum(axis=1)
    residual = 1 - regression.prior @ regression.prior - explained
    unspent = 1 - freedom(regression, ridge) / regression.images
    return float(max(residual, 1e-12) / max(unspent, 1e-6) ** 2)


def best_of(regression: Regression, ridges: Array) -> float:
    return float(min(ridges, key=lambda ridge: expected_error(regression, ridge)))


def choose(regression: Regression) -> float:
    """The ridge with the least expected error, or a stronger one if that comes near to interpolating the images.

    Generalised cross-validation takes all images to be equally hard to predict. Near copies, such as scenes of open
    water, predict each other, so a fit through every image looks faultless. Sums cannot show which images they are.
    """
    features_per_image = np.count_nonzero(regression.scale) / regression.images
    best = best_of(regression, CANDIDATES)
    if best >= _CREDIBLE_NOISE * features_per_image and freedom(regression, best) <= regression.images / 2:
        return best
    return best_of(regression, CANDIDATES.clip(min=_ASSUMED_NOISE * features_per_image))


def solve(regression: Regression, ridge: float) -> tuple[Array, Array]:
    """Return the weight and the bias, for features as they were before standardising."""
    inverse = 1 / (regression.spectrum + ridge)
    weight = (regression.axes @ (regression.projected * inverse[:, None])).T * regression.scale
    return weight, regression.prior - weight @ regression.mean
