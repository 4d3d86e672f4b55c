"""A run's summary, in summary.json or in a study's cell, as release 1 wrote it."""

from typing import Any


def upgrade(summary: dict[str, Any]) -> None:
    """Release 1 could only classify, and so named no task."""
    summary.setdefault("task", "classify")
