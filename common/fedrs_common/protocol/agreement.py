"""How well a model's scores follow a station's labels, whatever its mix of classes. It travels ahead of an update."""

import math
from typing import NamedTuple, Self

import numpy as np

from fedrs_common.errors import ImpossibleError
from fedrs_common.tensors import Array, Layout, Spec, Tensors

NAME = "metric/agreement"
LAYOUT: Layout = {NAME: Spec((2,), np.dtype("f8"))}
MOST_IMAGES = 512


class Agreement(NamedTuple):
    value: float
    """It is near 1 for a model that has learnt the labels, and 0 for labels that were dealt at random."""
    images: int

    @property
    def error(self) -> float:
        """The deviation of `value` under random labels."""
        return 1 / math.sqrt(self.images)

    @classmethod
    def of(cls, logits: Array, labels: Array) -> Self | None:
        """The covariance of logits and labels, against its spread over all ways to deal those labels to the images.

        None if there is no spread, as for a station with one class.
        """
        scores = logits.astype(np.float64)
        scores -= scores.mean(axis=1, keepdims=True)
        scores -= scores.mean(axis=0)
        targets = np.eye(logits.shape[1])[labels]
        targets -= targets.mean(axis=0)
        variance = ((targets.T @ targets) * (scores.T @ scores)).sum() / max(1, len(labels) - 1)
        if not 0 < variance < math.inf:
            return None
        return cls(float((scores * targets).sum() / math.sqrt(variance * len(labels))), len(labels))

    def to_tensors(self) -> Tensors:
        return Tensors({NAME: np.array(self, np.float64)})

    @classmethod
    def from_array(cls, sent: Array) -> Self:
        if not 1 <= sent[1] <= MOST_IMAGES:
            raise ImpossibleError(f"its agreement with the model is over {sent[1]:g} images")
        return cls(float(sent[0]), int(sent[1]))
