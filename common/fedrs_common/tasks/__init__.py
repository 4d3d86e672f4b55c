"""Learning tasks: one file for each kind of label, and a line for it in `BUILT_IN`."""

from collections.abc import Sequence

from fedrs_common.tasks.base import LearningTask
from fedrs_common.tasks.classify import Classify

__all__ = ["BUILT_IN", "LearningTask", "create"]

BUILT_IN: dict[str, type[LearningTask]] = {"classify": Classify}


def create(classes: Sequence[str], name: str = "classify") -> LearningTask:
    return BUILT_IN[name](tuple(classes))
