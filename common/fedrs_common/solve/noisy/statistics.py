"""Batches in a form that adds up over batches and stations, with the variance of the noise that is in it."""

from dataclasses import dataclass, fields, replace
from types import MappingProxyType
from typing import Self

import numpy as np

from fedrs_common.solve.noisy import sums
from fedrs_common.solve.scatter import divided
from fedrs_common.tensors import Array, Arrays, Tensors

CLASS_AXES = MappingProxyType(dict.fromkeys(("class_sums", "weights", "variances", "weight_variances", "counts"), 0))
_HALF_WEIGHT = 50
"""With this many samples for each deviation of its noise, a batch gets half of the weight of an exact sum."""
_STEP = 0.5
"""Statistics travel rounded to this share of their entries' size, which takes about three bits an entry."""


@dataclass(frozen=True, eq=False)
class NoisyStatistics:
    """Each batch is weighed class by class, so one with few samples of a class does not drown the others' in noise."""

    class_sums: Array
    """The weighted sum of the features, for each target."""
    weights: Array
    """What to divide each of those by, for its mean."""
    variances: Array
    """The variance of the noise in each entry of a target's sum."""
    weight_variances: Array
    counts: Array
    """About how many samples each target has, with no batch weighed down."""
    scatter: Array
    """The upper triangle of the features' scatter. It is zero where only means were released."""
    scatter_weight: Array
    scatter_variance: Array
    """The variance of the noise in each entry off the diagonal."""

    @classmethod
    def of_nothing(cls, targets: int, width: int) -> Self:
        shapes = (targets, width), *[(targets,)] * 4, (width * (width + 1) // 2,), (), ()
        return cls(*map(np.zeros, shapes))

    @classmethod
    def of_batch(cls, batch: Arrays) -> Self:
        (class_bound, scatter_bound), (variance, scatter_variance) = batch["bounds"], batch["variances"]
        offsets, counts = batch["by_class"][:, :-1], batch["by_class"][:, -1] / sums.COUNT_SCALE
        counts = _evened(counts, variance / sums.COUNT_SCALE**2)
        trust = _trust(counts.clip(min=0), variance)
        found = replace(
            cls.of_nothing(*offsets.shape),
            class_sums=trust[:, None] * (offsets * class_bound + np.outer(counts, batch["centre"])),
            weights=trust * counts,
            variances=np.square(trust * class_bound) * variance,
            weight_variances=np.square(trust / sums.COUNT_SCALE) * variance,
            counts=counts,
        )
        if not scatter_variance:
            return found
        samples = counts.sum().clip(min=0)
        scatter_trust = _trust(samples / len(counts), scatter_variance)
        return replace(
            found,
            scatter=scatter_trust * scatter_bound * batch["scatter"] / sums.entry_scales(found.width),
            scatter_weight=np.asarray(scatter_trust * samples),
            scatter_variance=np.asarray(np.square(scatter_trust * scatter_bound) * scatter_variance / 2),
        )

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(*(np.asarray(arrays[field.name], np.float64) for field in fields(cls)))

    def to_arrays(self) -> Tensors:
        return Tensors(vars(self))

    def __add__(self, other: Self) -> Self:
        return self.from_arrays(self.to_arrays() + other.to_arrays())

    @property
    def width(self) -> int:
        return int(self.class_sums.shape[1])

    @property
    def means(self) -> Array:
        return divided(self.class_sums, self.weights[:, None])

    @property
    def mean_variances(self) -> Array:
        """The variance of the noise in each entry of a target's mean."""
        return divided(self.variances, np.square(self.weights))

    @property
    def is_known(self) -> Array:
        """Whether each target has any samples, as far as the noise lets that be seen."""
        return np.asarray((self.weights > 0) & (self.counts >= 1))

    def is_clear(self, deviations: float) -> Array:
        """Whether each target's weight is at least so many deviations of its noise."""
        return np.asarray(self.is_known & (np.square(self.weights) >= deviations**2 * self.weight_variances))

    def packed(self) -> Tensors:
        """Round the two large arrays. They have their noise already, so this costs no privacy."""
        centre = divided(self.weights @ self.class_sums, np.asarray(self.weights @ self.weights)).astype(np.float32)
        offsets, class_steps = _rounded(self.class_sums - np.outer(self.weights, centre))
        scatter, scatter_step = _rounded(self.scatter)
        rounded = {"class_sums": offsets, "scatter": scatter, "class_steps": class_steps, "scatter_step": scatter_step}
        return Tensors({**self.to_arrays(), **rounded, "centre": centre})

    @classmethod
    def unpacked(cls, packed: Arrays) -> Self:
        sent, class_steps, scatter_step = cls.from_arrays(packed), packed["class_steps"], packed["scatter_step"]
        return replace(
            sent,
            class_sums=sent.class_sums * class_steps[:, None] + np.outer(sent.weights, packed["centre"]),
            variances=sent.variances + class_steps**2 / 12,
            scatter=sent.scatter * scatter_step,
            scatter_variance=np.asarray(sent.scatter_variance + scatter_step**2 / 12),
        )


def _evened(counts: Array, variance: float) -> Array:
    """Take out of the differences between a batch's counts as much as their noise explains."""
    return np.asarray(counts.mean() + sums.without_noise(counts - counts.mean(), variance))


def _trust(samples: Array, variance: float) -> Array:
    return np.asarray(samples / (samples + _HALF_WEIGHT * np.sqrt(variance)))


def _rounded(array: Array) -> tuple[Array, Array]:
    """Return whole numbers, and the step of each row."""
    steps = np.asarray(_STEP * np.sqrt(np.square(array).mean(axis=-1)))
    return np.rint(divided(array, steps[..., None])).astype(np.int16), steps
