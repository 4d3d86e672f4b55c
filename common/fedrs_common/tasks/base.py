"""The seam between what a label is and everything else. PyTorch is imported only by the methods that need it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from fedrs_common.tasks.calibration import Calibration
from fedrs_common.tensors import Array, Arrays, Tensors

if TYPE_CHECKING:
    from torch import Tensor, nn

_MLP_WIDTH = 1000


class Metrics(NamedTuple):
    accuracy: float
    """The one figure by which rounds are compared."""
    images: int
    details: dict[str, Any]
    """Keys for the summary."""
    calibrated: Calibration | None = None
    """The best temperature for the outputs, if the counts can tell."""


class ClassScore(NamedTuple):
    name: str
    images: int
    precision: float | None
    recall: float | None
    f1: float | None


def balanced_accuracy(scores: Iterable[ClassScore]) -> float | None:
    """The mean recall of the classes that have images."""
    recalls = [score.recall for score in scores if score.recall is not None]
    return sum(recalls) / len(recalls) if recalls else None


@dataclass(frozen=True)
class LearningTask(ABC):
    """A head, a loss, counts that can be summed over stations, and the metrics that follow from their sum."""

    classes: tuple[str, ...]

    def head(self, width: int, kind: Literal["linear", "mlp"]) -> "nn.Module":
        """From a backbone's features to a score for each class."""
        from torch import nn

        # Made even if it is not used, as the seeded weights of the other follow it.
        linear = nn.Linear(width, len(self.classes))
        if kind == "linear":
            return linear
        hidden = [nn.Linear(width, _MLP_WIDTH), nn.ReLU(), nn.Linear(_MLP_WIDTH, _MLP_WIDTH), nn.ReLU()]
        return nn.Sequential(*hidden, nn.Linear(_MLP_WIDTH, len(self.classes)))

    @abstractmethod
    def loss(self, outputs: "Tensor", labels: "Tensor", reduction: Literal["mean", "sum"] = "mean") -> "Tensor":
        """Over the images of a batch."""

    @abstractmethod
    def decide(self, outputs: "Tensor") -> tuple["Tensor", "Tensor"]:
        """Return the predicted labels, and the probability of each."""

    @abstractmethod
    def blank_labels(self, images: int) -> Array:
        """Labels of the right shape and type, from which layouts are worked out."""

    @abstractmethod
    def class_counts(self, labels: Array) -> Array:
        """How much there is of each class."""

    @abstractmethod
    def no_counts(self) -> Tensors:
        """The counts of no images."""

    @abstractmethod
    def count(self, counts: Tensors, outputs: Array, labels: Array) -> None:
        """Add a batch to `counts`."""

    def for_masks(self, counts: Tensors) -> Tensors:
        """What to send under masks, where zeros cost as much as any other number."""
        return counts

    @abstractmethod
    def metrics(self, counts: Arrays) -> Metrics | None:
        """From a sum of counts, in either form. None if they are of no images."""

    @abstractmethod
    def class_scores(self, details: Mapping[str, Any]) -> list[ClassScore]:
        """From the details of `metrics`."""
