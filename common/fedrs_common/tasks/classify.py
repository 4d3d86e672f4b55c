"""One label for each image."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from fedrs_common import seeds
from fedrs_common.errors import ImpossibleError
from fedrs_common.tasks import calibration, intervals
from fedrs_common.tasks.base import ClassScore, LearningTask, Metrics, balanced_accuracy, margins_of
from fedrs_common.tasks.intervals import GROUPS, Interval
from fedrs_common.tasks.truth import Truth
from fedrs_common.tensors import Array, Arrays, Tensors

if TYPE_CHECKING:
    from torch import Tensor

_MOST_CLASSES_IN_SECURE_SUM = 100


class Classify(LearningTask):
    """A label is a class's index. The counts are a confusion matrix, true classes in rows, and calibration's sums.

    Chips of scenes are counted by group too, as wrong and right. An image that stands alone is in no group.
    """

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

    def _no_counts(self) -> Tensors:
        confusion, groups = np.zeros((len(self.classes),) * 2, np.int64), np.zeros((2, GROUPS), np.int64)
        return Tensors(confusion=confusion, groups=groups, **calibration.no_sums())

    def _count(self, counts: Tensors, outputs: Array, labels: Array, truths: Sequence[Truth]) -> None:
        said = outputs.argmax(axis=1)
        np.add.at(counts["confusion"], (labels, said), 1)
        for is_right, truth in zip(said == labels, truths, strict=True):
            if truth.groups is not None:
                counts["groups"][int(is_right), truth.groups] += 1
        calibration.add(counts, outputs, labels)

    def scored(self, counts: Arrays) -> tuple[int, int]:
        right, true, said = _margins(counts)
        if true.sum() != said.sum() or (right > np.minimum(true, said)).any():
            raise ImpossibleError("its score has margins that no confusion matrix has")
        if (_in_no_group(counts) < 0).any():
            raise ImpossibleError("its score has more images in its groups than in all")
        return int(true.sum()), int(true.sum())

    def for_secure_sum(self, counts: Tensors) -> Tensors:
        if len(self.classes) <= _MOST_CLASSES_IN_SECURE_SUM:
            return counts
        return Tensors({name: counts[name] for name in counts if name != "confusion"}, margins=_margins(counts))

    def _metrics(self, counts: Arrays) -> Metrics | None:
        right, true, _ = _margins(counts)
        if not (images := int(true.sum())):
            return None
        details: dict[str, Any] = {
            "balanced_accuracy": balanced_accuracy(self.class_scores(counts)),
            "calibration_error": calibration.error(counts),
            "chance": self.chance(_margins(counts), images),
            "confusion": None,
        }
        details |= {name: counts[name].tolist() for name in ("confusion", "margins") if name in counts}
        return Metrics(int(right.sum()) / images, images, details, calibration.best(counts))

    def chance(self, margins: Array, images: int) -> float:
        _, true, said = margins
        return float((true / true.sum()) @ (said / said.sum()))

    def _interval(self, counts: Arrays) -> Interval:
        alone = _in_no_group(counts)
        if not np.any(counts.get("groups", 0)):
            return intervals.of_share(alone[1], alone.sum())
        dealt = seeds.generator(0, "groups").multinomial(np.rint(alone).astype(int).clip(0), [1 / GROUPS] * GROUPS)
        wrong, right = (counts["groups"] + dealt)[..., None]
        return intervals.of_mean_share(right, wrong + right)

    def class_scores(self, details: Mapping[str, Any]) -> list[ClassScore]:
        return self._scores_from(_margins(details))


def _in_no_group(counts: Arrays) -> Array:
    """Return how many of the images that stand alone are wrong, and how many are right."""
    right, true, _ = _margins(counts).sum(axis=1)
    grouped = counts["groups"].sum(axis=1) if "groups" in counts else 0
    return np.asarray(np.array([true - right, right]) - grouped)


def _margins(counts: Mapping[str, Any]) -> Array:
    return np.asarray(counts["margins"]) if "margins" in counts else margins_of(counts["confusion"])
