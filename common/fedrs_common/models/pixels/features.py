"""Random features of a pixel's own values and of its neighbourhood, in NumPy alone.

Each feature is a tent over a few inputs: 1 where their weighted sum has a certain value, and falling to 0 on both
sides. A linear head on many of them draws boundaries as free as a forest's, and can still be solved from sums.

Nothing here is fitted to data, so all stations agree and nothing leaks. Saved models and stored batches rely on these
very numbers: other features need another model name.
"""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from fedrs_common.tensors import Array

Planes = TypeVar("Planes", bound=Any)
"""An array of NumPy or of PyTorch, whose last axes are bands, rows and columns."""

REACH = 4
"""A pixel's features depend on the pixels up to this far from it, and on no others."""
_VIEWS = 4
"""A band gives its level, the means of that over 3 and 9 pixels, and its roughness."""
_FEW_BANDS, _NARROW, _WIDE = 16, 512, 1024
_MOST_INPUTS = 12
_CONTRASTS = 0.8
"""The share of the features whose weights add up to 0, so that they see a spectrum's shape and not its brightness."""
_LEVELS, _JITTER, _SLOPES = 1.6, (0.2, 0.5), (1.0, 3.0)
_USUAL_SQUARE = 0.2
_VALUES_AT_A_TIME = 2**16  # They fit in a processor's cache.


@dataclass(frozen=True)
class Features:
    """Values come as fractions of their scale. A pixel that is 0 in every band has no data."""

    bands: int
    has_neighbours: bool
    """False for the rows of a table."""

    @property
    def width(self) -> int:
        return _NARROW if self.bands <= _FEW_BANDS else _WIDE

    @property
    def reach(self) -> int:
        return REACH if self.has_neighbours else 0

    @property
    def height(self) -> float:
        """The peak of a tent. It makes a row of features about 1 long, as the noise expects."""
        return 1 / math.sqrt(_USUAL_SQUARE * self.width)

    @property
    def projection(self) -> Array:
        """A row of weights for each input, and a last row of offsets."""
        return _projection(self.bands, _VIEWS if self.has_neighbours else 1, self.width)

    def inputs(self, planes: Planes) -> list[Planes]:
        """Return planes of inputs and one of ones, for all pixels but a rim that is `reach` wide."""
        # A root spreads the dark end, where land lies. Unlike a logarithm, it also suits indices and decibels.
        levels, brightness = 4 * planes**0.5 - 2.2, planes.sum(axis=-3, keepdims=True)
        if not self.has_neighbours:
            return [levels, 0 * brightness + 1]
        has_data = 0 * brightness + (brightness > 0)
        near = _mean(levels, has_data, 3)
        roughness = 5 * _mean(abs(_inner(levels, 1) - near), _inner(has_data, 1), 7)
        far = _mean(levels, has_data, 9)
        return [_inner(levels, REACH), _inner(near, REACH - 1), far, roughness, 0 * _inner(brightness, REACH) + 1]

    def of(self, images: Array, chosen: Array) -> Array:
        """Return a row for some pixels of images as the reader gives them. `chosen` counts through all the pixels."""
        rim = [(0, 0), (0, 0), (self.reach,) * 2, (self.reach,) * 2]
        inputs = np.concatenate(self.inputs(np.pad(fractions(images), rim)), axis=1)
        image, row, column = np.unravel_index(chosen, images.shape[:3])
        return self._tents(inputs[image, :, row, column])

    def in_parts(self, planes: Array) -> Iterator[Array]:
        """Yield the rows of all pixels but the rim, a few at a time."""
        inputs = np.concatenate(self.inputs(planes))
        pixels, step = inputs.reshape(len(inputs), -1).T, _VALUES_AT_A_TIME // self.width
        return (self._tents(pixels[start : start + step]) for start in range(0, len(pixels), step))

    def _tents(self, inputs: Array) -> Array:
        return np.asarray(self.height * (1 - np.abs(inputs @ self.projection)).clip(min=0))

    def logits(self, planes: Array, weight: Array, bias: Array) -> Array:
        """Return a linear head's plane for each class, without the rim, and without ever holding many features."""
        inputs = np.concatenate(self.inputs(planes))
        pixels, projection = inputs.reshape(len(inputs), -1).T, self.projection
        step, falling = _VALUES_AT_A_TIME // self.width, np.ascontiguousarray(-self.height * weight.T)
        found, ones = np.empty((len(pixels), len(bias)), np.float32), np.ones((step, self.width), np.float32)
        for start in range(0, len(pixels), step):
            # How far each tent is below its peak takes one pass less to work out than the tent itself.
            below = pixels[start : start + step] @ projection
            np.minimum(np.abs(below, out=below), ones[: len(below)], out=below)
            np.matmul(below, falling, out=found[start : start + step])
        at_the_peaks = bias - falling.sum(axis=0)
        return np.asarray(np.add(found.T, at_the_peaks[:, None], order="C")).reshape(-1, *inputs.shape[1:])


def fractions(images: Array) -> Array:
    """Turn the reader's integers, with the bands last, into planes from 0 to 1."""
    return np.moveaxis(images, -1, -3).astype(np.float32, order="C") / np.iinfo(images.dtype).max


def _inner(planes: Planes, rim: int) -> Planes:
    inner: Planes = planes[..., rim:-rim, rim:-rim]
    return inner


def _mean(planes: Planes, has_data: Planes, side: int) -> Planes:
    """Return the mean of the pixels that have data, in each square that lies wholly in the planes."""
    mean: Planes = _sum(planes * has_data, side) / _sum(has_data, side).clip(min=1)
    return mean


def _sum(planes: Any, side: int) -> Any:
    """A running sum would take fewer steps, but its last bits would depend on where the planes begin."""
    rows, columns = (length - side + 1 for length in planes.shape[-2:])
    down = sum((planes[..., first : first + rows, :] for first in range(1, side)), planes[..., :rows, :])
    return sum((down[..., first : first + columns] for first in range(1, side)), down[..., :columns])


def _uniform(purpose: str, *shape: int) -> Array:
    """Return numbers from 0 to 1. Unlike NumPy's generators, a hash gives the same in every version."""
    drawn = hashlib.shake_256(f"pixels {purpose}".encode()).digest(4 * math.prod(shape))
    return np.asarray(np.frombuffer(drawn, "<u4").reshape(shape) / 2**32)


@lru_cache(maxsize=4)
def _projection(bands: int, views: int, width: int) -> Array:
    view = np.arange(views * bands)[:, None] // bands
    is_level = view < _VIEWS - 1
    # Half of the features keep to one view, as far as it has bands enough.
    is_elsewhere = (view != np.floor(_uniform("view", width) * views)) & (_uniform("keeps", width) < 0.5)
    ranks = (_uniform("order", len(view), width) + is_elsewhere).argsort(axis=0).argsort(axis=0)
    is_taken = ranks <= _uniform("count", width) ** 2 * _MOST_INPUTS
    weights = (2 * _uniform("weights", len(view), width) - 1) * is_taken
    levels = is_taken & is_level
    is_contrast = (_uniform("contrast", width) < _CONTRASTS) & (levels.sum(axis=0) > 1)
    weights -= is_contrast * levels * (weights * levels).sum(axis=0) / levels.sum(axis=0).clip(min=1)
    weights *= np.interp(_uniform("slope", width), (0, 1), _SLOPES) / np.linalg.norm(weights, axis=0)
    # Each tent peaks on a pixel that could be: even ground of some brightness, from which each band strays a little.
    jitter = (2 * _uniform("jitter", bands, width) - 1) * np.interp(_uniform("stray", width) ** 2, (0, 1), _JITTER)
    spectrum = np.tile(_LEVELS * (2 * _uniform("level", width) - 1) + jitter, (views, 1))
    peak = np.where(is_level, spectrum, 0.6 * _uniform("roughness", len(view), width))
    return np.vstack([weights, -(weights * peak).sum(axis=0)]).astype(np.float32)
