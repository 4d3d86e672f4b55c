"""The sums that a station releases. No sample moves an array that is handed to `Noise` by more than 1.

A sample is one row of features or many, with their targets. What it adds depends only on itself, and on what has been
released before. A sample that is too long is shortened by weighing it less, so the sums stay linear in the features.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from fedrs_common.solve import triangle
from fedrs_common.solve.scatter import divided
from fedrs_common.solve.statistics import row_weights
from fedrs_common.tensors import Array, Arrays, Tensors

Noise: TypeAlias = Callable[[Array, float], tuple[Array, float]]
"""From sums and their share of a release's cost, to those sums with noise, and its deviation."""
Samples: TypeAlias = Callable[[], Iterable[tuple[Array, Array]]]
"""Yields each sample's rows and targets, as `LearningTask.regression` gives them. Every step calls it anew."""

STEP = 2.0**-16
"""Sums with noise on them are whole multiples of this."""
COUNT_SCALE = 0.25
"""What a sample adds to a count that is released beside its features, which are about 1 long."""
_MOST_ROWS = 1024
_ROWS_AT_A_TIME = 2048
_CENTRE_SHARE = 0.6
_MIDDLE_OCTAVE, _OCTAVES = -1.0, 2.5
"""A sample's sums are measured in octaves from the features' length, and this far to either side of the middle."""
_USUAL_OCTAVE, _PRIOR_SAMPLES = -0.5, 30
"""A small survey is mostly noise, so it starts from so many samples of this size."""
_BOUND = 0.8
"""The bound, as a share of the usual length. Weighing most samples down a little costs less than more noise."""
_WITHIN_CLASSES = 0.6
"""About how much of a sample's scatter is left once its class's mean is taken off."""


class Bearings(NamedTuple):
    """Where the features lie, and how much one sample may add to a batch."""

    centre: Array
    class_bound: float
    scatter_bound: float

    @classmethod
    def of(cls, surveyed: Arrays) -> Self:
        """Read a survey, or a sum of surveys."""
        length = float(surveyed["length"] / surveyed["surveys"])
        samples, *octaves = surveyed["octaves"]
        mean = (np.array(octaves) * _OCTAVES + _PRIOR_SAMPLES * (_USUAL_OCTAVE - _MIDDLE_OCTAVE)) / (
            max(samples, 0) + _PRIOR_SAMPLES
        )
        of_classes, of_scatter = _BOUND * length * 2 ** (_MIDDLE_OCTAVE + mean.clip(-_OCTAVES, _OCTAVES))
        return cls(_centre(surveyed) * length, float(of_classes), float(of_scatter) ** 2)


def _centre(surveyed: Arrays) -> Array:
    total, weight = surveyed["total"][:-1], surveyed["total"][-1] / COUNT_SCALE
    return np.asarray(without_noise(total, surveyed["variance"]) / max(weight, float(np.linalg.norm(total)), 1))


def without_noise(vectors: Array, variance: Array | float) -> Array:
    """Shrink each vector by the share of its square that is noise, as James and Stein do."""
    squares = np.square(vectors).sum(axis=-1, keepdims=True)
    return np.asarray(vectors * (1 - divided(np.asarray(vectors.shape[-1] * variance), squares)).clip(min=0))


def columns(targets: Array) -> Array:
    """Return a target for each class, without the cells of a row. Several labels get one more, which all rows have."""
    if targets.ndim == 2:
        return targets
    if targets.shape[2] > 2:
        return np.asarray(targets.sum(axis=2))
    return np.column_stack([targets[:, :, 1] * targets.shape[1], row_weights(targets)])


class _Sample(NamedTuple):
    rows: Array
    weights: Array
    """They add up to 1."""
    targets: Array

    def class_sums(self, centre: Array) -> Array:
        return np.asarray(self.targets.T @ (self.rows - centre))

    def scatter_root(self, centre: Array, means: Array | None = None) -> Array:
        """Return rows whose Gram matrix is the scatter about the centre, or about each row's own class's mean."""
        offsets = self.rows - centre
        if means is not None:
            offsets -= (self.targets / self.weights[:, None]) @ means
        return np.asarray(offsets * np.sqrt(self.weights)[:, None])


def _usable(samples: Samples) -> Iterator[_Sample]:
    """A sample that is not finite counts for nothing, as to refuse it would tell of it."""
    for rows, targets in samples():
        weights = row_weights(targets)
        kept = np.flatnonzero(weights > 0)
        kept = kept[:: len(kept) // _MOST_ROWS + 1]
        if len(kept) and np.isfinite(rows).all():
            total = weights[kept].sum()
            yield _Sample(rows[kept].astype(np.float64), weights[kept] / total, columns(targets[kept]) / total)


def _shortened(array: Array, length: float) -> Array:
    """Bearings come from the coordinator, and could make one sample overflow. It then adds nothing."""
    return array / max(1.0, length) if np.isfinite(length) else np.zeros_like(array)


def _bounded(array: Array) -> Array:
    return _shortened(array, float(np.linalg.norm(array)))


def _scatter_length(root: Array) -> float:
    return float(np.linalg.norm(root @ root.T))


def count(labels: Iterable[Array], classes: int, noise: Noise) -> Tensors:
    """Count the samples, in all and by class. `labels` has, for each sample, how much of each class it holds."""
    total = sum((np.append(own / max(own.sum(), 1), 1) for own in labels), np.zeros(classes + 1))
    noisy = noise(total / np.sqrt(2), 1.0)[0] * np.sqrt(2)
    return Tensors(by_class=noisy[:-1], samples=np.asarray(noisy[-1]))


def survey(samples: Samples, width: int, length: float, noise: Noise) -> Tensors:
    """Find the features' mean, and then how far the samples lie from it. `length` is about that of any row."""
    means = (np.append(one.weights @ one.rows / length, COUNT_SCALE) for one in _usable(samples))
    total, deviation = noise(sum(map(_bounded, means), np.zeros(width + 1)), _CENTRE_SHARE)
    found = Tensors(total=total, variance=np.array(deviation**2), length=np.array(length), surveys=np.array(1.0))
    centre, octaves = _centre(found) * length, np.zeros(3)
    for one in _usable(samples):
        lengths = np.linalg.norm(one.class_sums(centre)), np.sqrt(_scatter_length(one.scatter_root(centre)))
        own = (np.log2(np.array(lengths) / length + 1e-9) - _MIDDLE_OCTAVE) / _OCTAVES
        octaves += np.append(1, np.nan_to_num(own).clip(-1, 1))
    return Tensors(found, octaves=noise(octaves / np.sqrt(3), 1 - _CENTRE_SHARE)[0] * np.sqrt(3))


def batch(
    samples: Samples, targets: int, bearings: Bearings, scatter_share: float, noise: Noise, *, about_means: bool
) -> Tensors:
    """Sum the samples by class, and then, unless its share is 0, their scatter.

    About the classes' means, the scatter is shorter and so needs less noise. That is only for a batch with all of its
    own noise, since the means that it has released shape the second step.
    """
    centre, class_bound, scatter_bound = bearings
    by_class = np.zeros((targets, len(centre) + 1))
    for one in _usable(samples):
        counts = COUNT_SCALE * one.targets.sum(axis=0)
        by_class += _bounded(np.column_stack([one.class_sums(centre) / class_bound, counts]))
    by_class, deviation = noise(by_class, 1 - scatter_share)
    scatter, scatter_deviation, means = np.zeros(0), 0.0, None
    if about_means:
        weights = (by_class[:, -1:] / COUNT_SCALE).clip(min=1)
        means = without_noise(by_class[:, :-1], deviation**2) * class_bound / weights
        scatter_bound *= _WITHIN_CLASSES
    if scatter_share:
        roots = (one.scatter_root(centre, means) / np.sqrt(scatter_bound) for one in _usable(samples))
        gram = _gram((_shortened(root, np.sqrt(_scatter_length(root))) for root in roots), len(centre))
        scatter, scatter_deviation = noise(triangle.of(gram) * entry_scales(len(centre)), scatter_share)
    bounds, variances = np.array([class_bound, scatter_bound]), np.square([deviation, scatter_deviation])
    return Tensors(by_class=by_class, scatter=scatter, centre=centre, bounds=bounds, variances=variances)


def entry_scales(width: int) -> Array:
    """An entry off the diagonal stands for two. Scaled by these, a triangle is as long as its whole matrix."""
    return triangle.of(np.where(np.eye(width, dtype=bool), 1, np.sqrt(2)))


def _gram(roots: Iterable[Array], width: int) -> Array:
    gram, rows = np.zeros((width, width)), (row for root in roots for row in root)
    while len(some := np.array(list(islice(rows, _ROWS_AT_A_TIME)))):
        gram += some.T @ some
    return gram
