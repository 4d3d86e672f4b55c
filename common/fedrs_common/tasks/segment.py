"""A class for each pixel."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from fedrs_common.errors import ImpossibleError, quoted
from fedrs_common.tasks import calibration
from fedrs_common.tasks.base import CELLS, UNLABELLED, ClassScore, LearningTask, Metrics, margins_of, ratio
from fedrs_common.tensors import Array, Arrays, Tensors

if TYPE_CHECKING:
    from torch import Tensor, nn

_CALIBRATED_EVERY = 251  # Pixels. It is prime, so that it falls on no one column.


class Segment(LearningTask):
    """A label is a class's index for each pixel. The counts are a confusion matrix of pixels."""

    per_pixel = True
    figures = MappingProxyType({"mean_iou": "mean IoU", "accuracy": "pixel accuracy"})
    class_figure = "IoU"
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

    def regression(self, features: Array, labels: Array) -> tuple[Array, Array]:
        """A row for each place with a label, weighted by how much of it has one. Its targets are its cells' classes.

        A cell with no label stands for what the rest of its place has, so that all cells share one Gram matrix.
        """
        images, side, classes = len(labels), features.shape[1], len(self.classes)
        line = np.arange(self.image_size) * side * CELLS // self.image_size
        place, cell = (across * part[:, None] + part for across, part in ((side, line // CELLS), (CELLS, line % CELLS)))
        row = np.arange(images)[:, None, None] * side**2 + place
        bins = ((row * classes + labels) * CELLS**2 + cell)[labels != UNLABELLED]
        pixels = np.bincount(bins, minlength=images * side**2 * classes * CELLS**2).reshape(-1, classes, CELLS**2)
        labelled = pixels.sum(axis=(1, 2))
        kept = labelled > 0
        pixels = np.where(pixels.any(axis=1, keepdims=True), pixels, pixels.sum(axis=2, keepdims=True))[kept]
        weights = (labelled / np.tile(np.bincount(place.ravel(), minlength=side**2).clip(1), images))[kept]
        shares = pixels / pixels.sum(axis=1, keepdims=True)
        return features.reshape(len(kept), -1)[kept], shares * weights[:, None, None] / CELLS**2

    def require_targets(self, sums: Array, images: int, class_counts: Sequence[int]) -> None:
        """A place weighs as much as the share of its pixels that have a label, and so no more than their number."""
        pixels = sum(class_counts) if class_counts else images * self.image_size**2
        if sums.sum() > pixels + 0.01:
            raise ImpossibleError(f"its statistics count {sums.sum():,.0f} places, and it has {pixels:,} pixels")
        for name, own, said in zip(self.classes, sums, class_counts, strict=False):
            if own.any() and not said:
                raise ImpossibleError(f"its statistics count pixels of {quoted(name)}, and it declared none")

    def turned(self, labels: Array, turn: Callable[[Array], Array]) -> Array:
        return turn(labels)

    def blank_labels(self, images: int) -> Array:
        return np.zeros((images, self.image_size, self.image_size), np.uint8)

    def class_counts(self, labels: Array) -> Array:
        counts = np.zeros(UNLABELLED + 1, np.int64)
        for own in labels:  # They are mapped from a file, which may be larger than memory.
            counts += np.bincount(own.ravel(), minlength=len(counts))
        return counts[: len(self.classes)]

    def no_counts(self) -> Tensors:
        return Tensors(
            confusion=np.zeros((len(self.classes),) * 2, np.int64),
            chips=np.zeros((), np.int64),
            **calibration.no_sums(),
        )

    def count(self, counts: Tensors, outputs: Array, labels: Array) -> None:
        classes, labelled = len(self.classes), labels != UNLABELLED
        pairs = labels[labelled].astype(np.int64) * classes + outputs.argmax(axis=1)[labelled]
        counts["confusion"] += np.bincount(pairs, minlength=classes**2).reshape(classes, classes)
        counts["chips"] += len(labels)
        some = np.flatnonzero(labelled)[::_CALIBRATED_EVERY]
        image, row, column = np.unravel_index(some, labels.shape)
        if len(some):
            calibration.add(counts, outputs[image, :, row, column], labels[image, row, column])

    def scored(self, counts: Arrays) -> tuple[int, int]:
        chips, pixels = int(counts["chips"]), int(counts["confusion"].sum())
        if pixels > chips * self.image_size**2:
            raise ImpossibleError(f"its score is over {pixels:,} pixels, more than its {chips:,} images have")
        return chips, pixels

    def metrics(self, counts: Arrays) -> Metrics | None:
        right, true, said = margins_of(counts["confusion"]).tolist()
        if not sum(true):
            return None
        ious = [ratio(both, one + other - both) for both, one, other in zip(right, true, said, strict=True)]
        mean = fmean(iou for iou in ious if iou is not None)
        details = {"mean_iou": mean, "iou": ious, "confusion": counts["confusion"].tolist()}
        details["calibration_error"] = calibration.error(counts)
        return Metrics(sum(right) / sum(true), int(counts["chips"]), details, calibration.best(counts))

    def class_scores(self, details: Mapping[str, Any]) -> list[ClassScore]:
        return self._scores_from(margins_of(details["confusion"]), details["iou"])
