"""A class for each pixel."""

from collections.abc import Mapping
from statistics import fmean
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from fedrs_common.tasks.base import UNLABELLED, ClassScore, LearningTask, Metrics, margins_of, ratio
from fedrs_common.tensors import Array, Arrays, Tensors

if TYPE_CHECKING:
    from torch import Tensor, nn


class Segment(LearningTask):
    """A label is a class's index for each pixel. The counts are a confusion matrix of pixels."""

    per_pixel = True
    figures = MappingProxyType({"mean_iou": "mean IoU", "accuracy": "pixel accuracy"})
    unit = "pixels"

    def head(self, width: int, kind: Literal["linear", "mlp"]) -> "nn.Module":
        from fedrs_common.tasks.cell_head import cell_head

        return cell_head(width, len(self.classes), self.image_size, hidden=kind == "mlp")

    def loss(self, outputs: "Tensor", labels: "Tensor", reduction: Literal["mean", "sum"] = "mean") -> "Tensor":
        from torch.nn.functional import cross_entropy

        total = cross_entropy(outputs, labels.long(), ignore_index=UNLABELLED, reduction="sum")
        mean = total / (labels != UNLABELLED).sum().clamp(min=1)
        return mean if reduction == "mean" else mean * len(labels)

    def decide(self, outputs: "Tensor") -> tuple["Tensor", "Tensor"]:
        probability, index = self.probabilities(outputs).max(dim=1)
        return index, probability

    def blank_labels(self, images: int) -> Array:
        return np.zeros((images, self.image_size, self.image_size), np.uint8)

    def class_counts(self, labels: Array) -> Array:
        counts = np.zeros(UNLABELLED + 1, np.int64)
        for own in labels:  # They are mapped from a file, which may be larger than memory.
            counts += np.bincount(own.ravel(), minlength=len(counts))
        return counts[: len(self.classes)]

    def no_counts(self) -> Tensors:
        return Tensors(confusion=np.zeros((len(self.classes),) * 2, np.int64), chips=np.zeros((), np.int64))

    def count(self, counts: Tensors, outputs: Array, labels: Array) -> None:
        classes, labelled = len(self.classes), labels != UNLABELLED
        pairs = labels[labelled].astype(np.int64) * classes + outputs.argmax(axis=1)[labelled]
        counts["confusion"] += np.bincount(pairs, minlength=classes**2).reshape(classes, classes)
        counts["chips"] += len(labels)

    def metrics(self, counts: Arrays) -> Metrics | None:
        right, true, said = margins_of(counts["confusion"]).tolist()
        if not sum(true):
            return None
        ious = [ratio(both, one + other - both) for both, one, other in zip(right, true, said, strict=True)]
        mean = fmean(iou for iou in ious if iou is not None)
        details = {"mean_iou": mean, "iou": ious, "confusion": counts["confusion"].tolist()}
        return Metrics(sum(right) / sum(true), int(counts["chips"]), details)

    def class_scores(self, details: Mapping[str, Any]) -> list[ClassScore]:
        return self._scores_from(margins_of(details["confusion"]), details["iou"])
