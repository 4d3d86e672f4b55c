"""What `fedrs evaluate` prints for people."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fedrs_common import tasks
from fedrs_common.tasks import LearningTask
from fedrs_common.tasks.intervals import Interval

_MOST_CONFUSIONS = 10
_MOST_FILES = 20


def describe(report: Mapping[str, Any]) -> Iterator[str]:
    side = f"the {report['side']} side of " if report["side"] else ""
    task = tasks.BUILT_IN[report["task"]]
    figures = ", ".join(f"{name} {report[key]:.1%}" for key, name in task.figures.items())
    yield f"{figures[0].upper()}{figures[1:]} on {_images(report['images'])} of {side}{report['data']}"
    yield from _whether_a_test(report, task)
    yield f"95% interval of the {task(()).headline[1]}: {Interval.of(report)}"
    if report.get("balanced_accuracy") is not None:
        yield f"Balanced accuracy {report['balanced_accuracy']:.1%}"
    if report.get("calibration_error") is not None:
        yield f"Expected calibration error {report['calibration_error']:.3f}"
    for section in (_by_class(report["classes"], task), _confusions(report, task(())), _not_scored(report)):
        if lines := list(section):
            yield from ["", *lines]


def _whether_a_test(report: Mapping[str, Any], task: type[LearningTask]) -> Iterator[str]:
    if report["is_test"] is False:
        yield "This is no test: the model was trained on all of these images, or on their ground"
    elif report["trained_on"]:
        yield f"Left out, in whole or in part: {_images(report['trained_on'])} or their ground, which were trained on"
    if report["is_test"] is None:
        yield "This is a test only if the model was trained on none of it elsewhere, which cannot be told here"
    if part := report["held_out"]:
        figures = ", ".join(f"{name} {part[key]:.1%}" for key, name in task.figures.items())
        yield f"If a station trained on this archive, the test is the {_images(part['images'])} held out: {figures}"
        yield f"  with a 95% interval of {Interval.of(part)}"


def _by_class(scores: Sequence[Mapping[str, Any]], task: type[LearningTask]) -> Iterator[str]:
    width = max(len("Class"), *(len(score["name"]) for score in scores))
    columns = {"recall": "Recall", "precision": "Precision", "f1": "F1"}
    if task.class_figure not in columns:
        columns["figure"] = task.class_figure[0].upper() + task.class_figure[1:]
    yield " ".join([f"{'Class':{width}}", *(f"{title:>10}" for title in (task.unit.title(), *columns.values()))])
    for score in scores:
        shares = ("-" if score[key] is None else f"{score[key]:.1%}" for key in columns)
        cells = [f"{score['images']:,}", *shares] if score["images"] else [f"no {task.unit}", "untested"]
        yield " ".join([f"{score['name']:{width}}", *(f"{cell:>10}" for cell in cells)])


def _confusions(report: Mapping[str, Any], task: LearningTask) -> Iterator[str]:
    names = [score["name"] for score in report["classes"]]
    wrong = [
        (count, names[true], names[said])
        for true, row in enumerate(report["confusion"] or ())
        for said, count in enumerate(row)
        if count and said != true
    ]
    wrong.sort(key=lambda confusion: -confusion[0])
    if wrong:
        yield "Confusions:"
    for count, true_name, said_name in wrong[:_MOST_CONFUSIONS]:
        yield f"  {task.labels_of(count)} of {true_name} taken for {said_name}"
    if len(wrong) > _MOST_CONFUSIONS:
        yield f"  and {len(wrong) - _MOST_CONFUSIONS:,} more, which --json has"


def _not_scored(report: Mapping[str, Any]) -> Iterator[str]:
    yield from report["findings"]
    if report["other_sides"]:
        yield f"Not scored: {_images(report['other_sides'])} on the other sides of the split"
    for name, count in report["unknown_classes"].items():
        yield f"Not scored: {_images(count)} of {name}, a class that the model does not know"
    for key in ("unreadable", "skipped"):
        if files := report[key]:
            yield f"Not scored: {len(files):,} {key}"
        for file in files[:_MOST_FILES]:
            yield f"  {file['path']}: {file['reason']}"
        if len(files) > _MOST_FILES:
            yield f"  and {len(files) - _MOST_FILES:,} more, which --json names"


def _images(count: int) -> str:
    return "1 image" if count == 1 else f"{count:,} images"
