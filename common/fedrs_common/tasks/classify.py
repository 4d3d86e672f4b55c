"""One label for each image."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from fedrs_common.tasks import calibration
from fedrs_common.tasks.base import ClassScore, LearningTask, Metrics, balanced_accuracy
from fedrs_common.tensors import Array, Arrays, Tensors

if TYPE_CHECKING:
    from torch import Tensor

_MOST_CLASSES_UNDER_MASKS = 100


class Classify(LearningTask):
    """A label is a class's index. The counts are a confusion matrix, true classes in rows, and calibration's sums."""

    def loss(self, outputs: "Tensor", labels: "Tensor", reduction: Literal["mean", "sum"] = "mean") -> "Tensor":
        from torch.nn.functional import cross_entropy

        return cross_entropy(outputs, labels, reduction=reduction)

    def decide(self, outputs: "Tensor") -> tuple["Tensor", "Tensor"]:
        probability, index = outputs.softmax(dim=1).max(dim=1)
        return index, probability

    def blank_labels(self, images: int) -> Array:
        return np.zeros(images, np.int64)

    def class_counts(self, labels: Array) -> Array:
        return np.bincount(labels, minlength=len(self.classes))

    def no_counts(self) -> Tensors:
        return Tensors(confusion=np.zeros((len(self.classes),) * 2, np.int64), **calibration.no_sums())

    def count(self, counts: Tensors, outputs: Array, labels: Array) -> None:
        np.add.at(counts["confusion"], (labels, outputs.argmax(axis=1)), 1)
        calibration.add(counts, outputs, labels)

    def for_masks(self, counts: Tensors) -> Tensors:
        if len(self.classes) <= _MOST_CLASSES_UNDER_MASKS:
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
        scores = []
        for name, right, true, said in zip(self.classes, *_margins(details).tolist(), strict=True):
            precision, recall, f1 = _ratio(right, said), _ratio(right, true), _ratio(2 * right, true + said)
            scores.append(ClassScore(name, true, precision, recall, f1))
        return scores


def _margins(counts: Mapping[str, Any]) -> Array:
    """For each class: how many images were right, how many it has, and how many were taken for it."""
    if "margins" in counts:
        return np.asarray(counts["margins"])
    confusion = np.asarray(counts["confusion"])
    return np.stack([confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)])


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
