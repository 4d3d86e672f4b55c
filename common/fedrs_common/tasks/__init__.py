"""Learning tasks: one file for each kind of label, and a line for it in `BUILT_IN`."""

from collections.abc import Collection, Sequence

from fedrs_common.tasks.base import UNLABELLED, Label, LearningTask
from fedrs_common.tasks.classify import Classify
from fedrs_common.tasks.multilabel import Multilabel, MultilabelByF1
from fedrs_common.tasks.segment import Segment

__all__ = ["BUILT_IN", "UNLABELLED", "Label", "LearningTask", "MultilabelByF1", "by_figures", "create"]

BUILT_IN: dict[str, type[LearningTask]] = {"classify": Classify, "multilabel": Multilabel, "segment": Segment}


def create(classes: Sequence[str], name: str = "classify", image_size: int = 0, chip_size: int = 0) -> LearningTask:
    return BUILT_IN[name](tuple(classes), image_size, chip_size)


def by_figures(keys: Collection[str]) -> type[LearningTask]:
    """Return the task whose figures a summary or a record has."""
    return next(task for task in (Segment, Multilabel, MultilabelByF1, Classify) if set(task.figures) <= set(keys))
