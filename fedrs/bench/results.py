"""What is kept of a cell that has ended."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedrs.migrations import summaries
from fedrs_common import storage, tasks
from fedrs_server.reports.likeness import on_last_test_set

FORMAT = 1
_FILE = "cell.json"

Result = dict[str, Any]
"""A run's `summary`, its `curve` and its `scene_bytes`."""


def stored(folder: Path) -> Result | None:
    if not (folder / _FILE).exists():
        return None
    result = storage.read_json(folder / _FILE, FORMAT)
    summaries.upgrade(result["summary"])
    return result


def store(folder: Path, result: Result) -> None:
    storage.write_json(folder / _FILE, FORMAT, result)


def headline(summary: Mapping[str, Any]) -> tuple[str, str]:
    """The key and the name of the score by which a run's learning task is judged."""
    return tasks.by_figures(summary)(()).headline


def curve(summary: Mapping[str, Any], records: Sequence[Mapping[str, Any]]) -> list[list[float]]:
    """Each scored round, with its headline score. Editions that were scored on other images are no part of it."""
    key, _ = headline(summary)
    return [[record["round"], record[key]] for record in on_last_test_set(records) if record.get(key) is not None]
