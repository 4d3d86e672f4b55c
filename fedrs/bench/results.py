"""What is kept of a cell that has ended."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedrs_common import storage, tasks

FORMAT = 1
_FILE = "cell.json"

Result = dict[str, Any]
"""A run's `summary`, its `curve` and its `scene_bytes`."""


def stored(folder: Path) -> Result | None:
    return storage.read_json(folder / _FILE, FORMAT) if (folder / _FILE).exists() else None


def store(folder: Path, result: Result) -> None:
    storage.write_json(folder / _FILE, FORMAT, result)


def headline(summary: Mapping[str, Any]) -> tuple[str, str]:
    """The key and the name of the score that its learning task is judged by. Release 1 could only classify."""
    return next(iter(tasks.BUILT_IN[summary.get("task", "classify")].figures.items()))


def curve(summary: Mapping[str, Any], records: Sequence[Mapping[str, Any]]) -> list[list[float]]:
    """Each scored round, with that score."""
    key, _ = headline(summary)
    return [[record["round"], record[key]] for record in records if record.get(key) is not None]
