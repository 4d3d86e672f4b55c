"""Ridge regression from features to targets, such as one-hot labels, worked out from sums over the images."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedrs_common.tensors import Array

CANDIDATES = np.logspace(-4, 2, 49)
# With weights drawn at random, the best ridge is features / images, times the labels' ratio of noise to signal.
# These are the least such ratio that is believed, and the least that is assumed when cross-validation is not.
_CREDIBLE_NOISE, _ASSUMED_NOISE = 0.1, 0.5
_NOISE_MARGIN = 3
"""How many times the error of rounded sums a tuned ridge is at least. A weaker one would fit that error."""


class Sums(NamedTuple):
    """Over the images. Those of several stations add up field by field."""

    images: float
    features: Array
    targets: Array
    gram: Array
    """The upper triangle of the features' products with each other."""
    cross: Array
    """The products of each feature with each target."""
    squares: float
    """Of all the targets."""

    @staticmethod
    def of_classes(gram: Array, cross: Array, classes: Array) -> "Sums":
        """With one label for each image, the rest follows from the features' sums by class and the classes' counts."""
        images = float(classes.sum())
        return Sums(images, cross.sum(axis=1), classes, gram, cross, images)


@dataclass(frozen=True)
class Regression:
    """The problem on standardised features, along their principal axes, where each ridge is solved by a division."""

    images: float
    prior: Array
    """Each target's mean, which for a class is its share of the images."""
    variance: float
    """Of all the targets."""
    mean: Array
    scale: Array
    """One over each feature's deviation, or zero if it does not vary."""
    axes: Array
    spectrum: Array
    """The variance along each axis."""
    projected: Array
    """The covariance of each axis with each target."""
    noise: float = 0.0
    """How far rounding may have moved the variance along an axis."""


def standardise(sums: Sums, *, rounded: bool = False) -> Regression:
    images = sums.images
    mean, prior = sums.features / images, sums.targets / images
    covariance = np.zeros((len(mean), len(mean)))
    covariance[np.triu_indices(len(mean))] = sums.gram / images
    covariance += np.triu(covariance, 1).T - np.outer(mean, mean)
    variance = covariance.diagonal()
    # A feature that hardly varies gets no weight, so that its rounding error is not magnified.
    varies = variance > 1e-6 * variance.mean() + 1e-10 * mean**2
    scale = varies / np.sqrt(np.where(varies, variance, 1.0))
    spectrum, axes = np.linalg.eigh(covariance * np.outer(scale, scale))
    projected = axes.T @ ((sums.cross / images - np.outer(mean, prior)) * scale[:, None])
    # No variance is negative, so the most negative one shows the error. Only the mean of those within it is known.
    noise = max(0.0, -float(spectrum[0])) if rounded else 0.0
    if noise:
        spectrum[spectrum < noise] = spectrum[spectrum < noise].mean()
    unexplained = float(sums.squares / images - prior @ prior)
    return Regression(images, prior, unexplained, mean, scale, axes, spectrum.clip(0), projected, noise)


def freedom(regression: Regression, ridge: float) -> float:
    """The fit's effective number of parameters for each class, with the bias."""
    return float(1 + (1 / (regression.spectrum + ridge)) @ regression.spectrum)


def expected_error(regression: Regression, ridge: float) -> float:
    """The squared error on a new image, by generalised cross-validation."""
    inverse = 1 / (regression.spectrum + ridge)
    explained = (inverse + ridge * inverse**2) @ (regression.projected**2).sum(axis=1)
    residual = regression.variance - explained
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
    candidates = CANDIDATES.clip(min=_NOISE_MARGIN * regression.noise)
    best = best_of(regression, candidates)
    if best >= _CREDIBLE_NOISE * features_per_image and freedom(regression, best) <= regression.images / 2:
        return best
    return best_of(regression, candidates.clip(min=_ASSUMED_NOISE * features_per_image))


def solve(regression: Regression, ridge: float) -> tuple[Array, Array]:
    """Return the weight and the bias, for features as they were before standardising."""
    inverse = 1 / (regression.spectrum + ridge)
    weight = (regression.axes @ (regression.projected * inverse[:, None])).T * regression.scale
    return weight, regression.prior - weight @ regression.mean


def emphasis(prior: Array, power: float) -> Array:
    """What to multiply each target by, so that rare ones count for more. The solve is linear, so its head follows."""
    present = prior > 0
    weights = np.where(present, prior, 1.0) ** -power
    return np.where(present, weights / (weights @ prior) * prior.sum(), 1.0)
