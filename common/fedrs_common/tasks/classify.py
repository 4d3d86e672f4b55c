"""One label for each image."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from fedrs_common.errors import ImpossibleError
from fedrs_common.tasks import calibration
from fedrs_common.tasks.base import ClassScore, LearningTask, Metrics, balanced_accuracy, margins_of
from fedrs_common.tensors import Array, Arrays, Tensors

if TYPE_CHECKING:
    from torch import Tensor

_MOST_CLASSES_IN_SECURE_SUM = 100


class Classify(LearningTask):
    """A label is a class's index. The counts are a confusion matrix, true classes in rows, and calibration's sums."""

    def loss(self, outputs: "Tensor", labels: "Tensor", reduction: Literal["mean", "sum"] = "mean") -> "Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs, labels, reduction=reduction)

    def decide(self, outputs: "Tensor") -> tuple["Tensor", "Tensor"]:
        probability, index = outputs.softmax(dim=1).max(dim=1)
        return index, probability

    def regression(self, features: Array, labels: Array) -> tuple[Array, Array]:
        return features, np.eye(len(self.classes))[labels]

    def require_targets(self, sums: Array, images: int, class_counts: Sequence[int]) -> None:
        self._require_counted(sums.sum(), sums, images, class_counts)

    def blank_labels(self, images: int) -> Array:
        return np.zeros(images, np.int64)

    def class_counts(self, labels: Array) -> Array:
        return np.bincount(labels, minlength=len(self.classes))

    def no_counts(self) -> Tensors:
        return Tensors(confusion=np.zeros((len(self.classes),) * 2, np.int64), **calibration.no_sums())

    def count(self, counts: Tensors, outputs: Array, labels: Array) -> None:
        np.add.at(counts["confusion"], (labels, outputs.argmax(axis=1)), 1)
        calibration.add(counts, outputs, labels)

    def scored(self, counts: Arrays) -> tuple[int, int]:
        right, true, said = _margins(counts)
        if true.sum() != said.sum() or (right > np.minimum(true, said)).any():
            raise ImpossibleError("its score has margins that no confusion matrix has")
        return int(true.sum()), int(true.sum())

    def for_secure_sum(self, counts: Tensors) -> Tensors:
        if len(self.classes) <= _MOST_CLASSES_IN_SECURE_SUM:
            return counts
        return Tensors({name: counts[name] for name in counts if name != "confusion"}, margins=_margins(counts))

    def metrics(self, counts: Arrays) -> Metrics | None:
        right, true, _ = _margins(counts)
        if not (images := int(true.sum())):
            return None
        details: dict[str, Any] = {
            "balanced_accuracy": balanced_accuracy(self.class_scores(counts)),
            "calibration_error": calibration.error(counts),
            "confusion": None,
        }
        details |= {name: array.tolist() for name, array in calibration.without(counts).items()}
        return Metrics(int(right.sum()) / images, images, details, calibration.best(counts))

    def class_scores(self, details: Mapping[str, Any]) -> list[ClassScore]:
        return self._scores_from(_margins(details))


def _margins(counts: Mapping[str, Any]) -> Array:
    return np.asarray(counts["margins"]) if "margins" in counts else margins_of(counts["confusion"])
