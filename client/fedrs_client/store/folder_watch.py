"""Noticing that a station's images have changed, for a run that takes new ones in."""

import time
from pathlib import Path

from fedrs_client.store.images import own_folder_state

# Listing a large folder takes seconds, so it is given no more than this share of the time.
_BUSY_SHARE = 0.02


class FolderWatch:
    def __init__(self, folder: Path | None, every_s: float, labels: Path | None = None) -> None:
        """With no folder, nothing ever changes."""
        self._folder = folder
        self._labels = labels
        self._every_s = every_s
        self._due = 0.0
        self._taken_in = self._last_seen = self._look()

    @property
    def wait_s(self) -> float | None:
        """Until it is time to ask again."""
        return None if self._folder is None else max(0.0, self._due - time.monotonic())

    def has_changed(self) -> bool:
        """True once for each change, when two looks in a row agree: files may still be being copied."""
        if self.wait_s != 0:
            return False
        before, self._last_seen = self._last_seen, self._look()
        if self._last_seen != before or self._last_seen == self._taken_in:
            return False
        self._taken_in = self._last_seen
        return True

    def _look(self) -> str:
        began = time.thread_time()
        state = "" if self._folder is None else own_folder_state(self._folder, self._labels)
        self._due = time.monotonic() + max(self._every_s, (time.thread_time() - began) / _BUSY_SHARE)
        return state
