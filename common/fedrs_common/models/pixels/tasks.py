"""The learning tasks of `pixels`. Its examples are the bands themselves, whose features are too many to keep."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np

from fedrs_common.models.pixels.features import Features
from fedrs_common.tasks import UNLABELLED, LearningTask
from fedrs_common.tasks.classify import Classify
from fedrs_common.tasks.segment import Segment
from fedrs_common.tensors import Array

if TYPE_CHECKING:
    from torch import nn

_MOST_ROWS = 4096
"""So many of a large chip's pixels stand for it, which bounds the memory that their features take."""


@dataclass(frozen=True)
class _OfPixels(LearningTask):
    features: Features = field(kw_only=True)

    def head(self, width: int, kind: Literal["linear", "mlp"]) -> "nn.Module":
        return LearningTask.head(self, width, kind)

    def regression(self, features: Array, labels: Array) -> tuple[Array, Array]:
        """Return a row for each pixel that has a label."""
        chosen = np.flatnonzero(labels != UNLABELLED) if self.per_pixel else np.arange(len(labels))
        chosen = chosen[:: len(chosen) // (_MOST_ROWS * len(labels) + 1) + 1]
        return self.features.of(features, chosen), np.eye(len(self.classes))[labels.ravel()[chosen]]

    def blank_inputs(self, width: int) -> Array:
        return np.zeros((1, self.image_size, self.image_size, self.features.bands), np.uint8)


class _OfScenes(_OfPixels, Segment):
    """Each pixel of a chip has a class."""


class _OfRows(_OfPixels, Classify):
    """A table's row is an image of one pixel."""


def create(classes: tuple[str, ...], image_size: int, features: Features) -> LearningTask:
    return (_OfScenes if features.has_neighbours else _OfRows)(classes, image_size, features=features)
