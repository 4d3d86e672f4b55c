"""A model's accuracy on each named test set: in all, by class and by source."""

from collections.abc import Mapping
from typing import Any

from fedrs_common.tasks import LearningTask
from fedrs_common.tensors import Tensors, summed


def by_test_set(task: LearningTask, counts: Mapping[str, Mapping[str, Tensors]]) -> dict[str, Any]:
    """From the task's counts for each source of each set, the summary's key `test_sets`, if there are any."""
    found = {name: _figures(task, by_source) for name, by_source in counts.items()}
    return {"test_sets": found} if found else {}


def _figures(task: LearningTask, by_source: Mapping[str, Tensors]) -> dict[str, Any]:
    whole = task.metrics(summed(by_source.values()) or task.no_counts())
    classes = task.class_scores(whole.details) if whole else []
    sources = {source: task.metrics(counts) for source, counts in by_source.items()}
    return {
        "accuracy": whole.accuracy if whole else 0.0,
        "by_class": {score.name: score.recall for score in classes if score.images},
        "by_source": {source: metrics.accuracy for source, metrics in sources.items() if metrics},
    }
