"""A class for each pixel."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from fedrs_common.errors import ImpossibleError, quoted
from fedrs_common.tasks import calibration, intervals
from fedrs_common.tasks.base import CELLS, UNLABELLED, ClassScore, LearningTask, Metrics, margins_of
from fedrs_common.tasks.intervals import GROUPS, Interval
from fedrs_common.tasks.truth import Truth, group_of
from fedrs_common.tensors import Array, Arrays, Tensors

if TYPE_CHECKING:
    from torch import Tensor, nn

_CALIBRATED_EVERY = 251  # Of the model's pixels. It is prime, so that it falls on no one column.


class Segment(LearningTask):
    """A label is a class's index for each pixel. The counts are a confusion matrix of the scenes' own pixels.

    For each group and class, they also have the intersection and the union of what is true and what was said.
    """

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

    def _no_counts(self) -> Tensors:
        return Tensors(
            confusion=np.zeros((len(self.classes),) * 2, np.int64),
            groups=np.zeros((2, GROUPS, len(self.classes)), np.int64),
            chips=np.zeros((), np.int64),
            **calibration.no_sums(),
        )

    def _count(self, counts: Tensors, outputs: Array, labels: Array, truths: Sequence[Truth]) -> None:
        passed = 0
        counts["chips"] += len(labels)
        for scores, label, truth in zip(outputs, labels, truths, strict=True):
            own, decided = label if truth.pixels is None else truth.pixels, scores.argmax(axis=0)
            rows, columns = np.nonzero(own != UNLABELLED)
            down, across = _seen_at(rows, len(own), len(label)), _seen_at(columns, own.shape[1], label.shape[1])
            true = own[rows, columns].astype(np.int64)
            groups = group_of(zlib.crc32(scores[:, 0].tobytes())) if truth.groups is None else truth.groups
            self._count_pixels(counts, true, decided[down, across], np.broadcast_to(groups, own.shape)[rows, columns])
            every = _CALIBRATED_EVERY * own.size // label.size | 1
            some, passed = slice(-passed % every, None, every), passed + len(true)
            if len(true[some]):
                calibration.add(counts, scores[:, down[some], across[some]].T, true[some])

    def _count_pixels(self, counts: Tensors, true: Array, said: Array, groups: Array) -> None:
        classes, is_right = len(self.classes), said == true
        counts["confusion"] += _pairs(true, said, (classes, classes))
        intersections, unions = counts["groups"]
        intersections += _pairs(groups[is_right], true[is_right], unions.shape)
        unions += _pairs(groups, true, unions.shape) + _pairs(groups[~is_right], said[~is_right], unions.shape)

    def scored(self, counts: Arrays) -> tuple[int, int]:
        chips, pixels = int(counts["chips"]), int(counts["confusion"].sum())
        if pixels > chips * max(self.image_size, self.chip_size) ** 2:
            raise ImpossibleError(f"its score is over {pixels:,} pixels, more than its {chips:,} images have")
        right, true, said = margins_of(counts["confusion"])
        intersections, unions = counts["groups"]
        if (counts["groups"].sum(axis=1) != [right, true + said - right]).any() or (intersections > unions).any():
            raise ImpossibleError("its score has other pixels in its groups than in all")
        return chips, pixels

    def _metrics(self, counts: Arrays) -> Metrics | None:
        right, true, said = margins_of(counts["confusion"])
        if not true.any():
            return None
        ious = _ious(right, true, said)
        details = {
            "mean_iou": _mean(ious),
            "iou": ious,
            "chance": self.chance(margins_of(counts["confusion"]), int(counts["chips"])),
            "confusion": counts["confusion"].tolist(),
            "calibration_error": calibration.error(counts),
        }
        return Metrics(int(right.sum()) / int(true.sum()), int(counts["chips"]), details, calibration.best(counts))

    def chance(self, margins: Array, images: int) -> float:
        _, true, said = margins
        return _mean(_ious(true / true.sum() * said, true, said))

    def _interval(self, counts: Arrays) -> Interval:
        return intervals.of_mean_share(*counts["groups"][..., counts["confusion"].any(axis=1)])

    def class_scores(self, details: Mapping[str, Any]) -> list[ClassScore]:
        return self._scores_from(details.get("margins") or margins_of(details["confusion"]), details["iou"])


def _seen_at(places: Array, side: int, model_side: int) -> Array:
    """Return the model's rows or columns in which the middles of the scene's own lie."""
    return np.asarray((2 * places + 1) * model_side // (2 * side))


def _pairs(rows: Array, columns: Array, shape: tuple[int, ...]) -> Array:
    """Count how often each row comes with each column."""
    return np.bincount(rows.astype(np.int64) * shape[1] + columns, minlength=shape[0] * shape[1]).reshape(shape)


def _ious(right: Array, true: Array, said: Array) -> list[float | None]:
    """A class with no test pixel is untested, however many pixels were taken for it."""
    unions = true + said - right
    return [float(right[index] / unions[index]) if pixels else None for index, pixels in enumerate(true)]


def _mean(ious: Sequence[float | None]) -> float:
    return fmean(iou for iou in ious if iou is not None)
