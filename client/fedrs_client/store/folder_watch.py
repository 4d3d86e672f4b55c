"""Noticing that a station's images have changed and come to rest, for a run that takes new ones in."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fedrs_common import storage
from fedrs_common.errors import InputError
from fedrs_common.imagery.labels import folders, label_table, sample_table
from fedrs_common.imagery.labels.chips import vector_files
from fedrs_common.imagery.labels.table_paths import has_image_suffix
from fedrs_common.imagery.rasters import products, scenes
from fedrs_common.text_files import UTF_8

# Listing a large folder takes seconds, so it is given no more than this share of the time.
_BUSY_SHARE = 0.02
# A copy pauses between files, so a folder has settled only once it has been still for this long.
_SETTLING_HEARTBEATS, _LONGEST_SETTLING_S = 6, 60.0


class State(NamedTuple):
    fingerprint: str
    """It changes when an image, a mask, or a file of labels or of metadata is added, removed, renamed or written to."""
    files: Sequence[Path] = ()


class FolderWatch:
    """Times are arguments, on the clock of `time.monotonic`."""

    def __init__(self, state: Callable[[], State], heartbeat_s: float, now: float) -> None:
        self._state = state
        self._settling_s = min(_SETTLING_HEARTBEATS * heartbeat_s, _LONGEST_SETTLING_S)
        self._every_s = heartbeat_s
        first = state()
        self._last_seen, self._reported = first.fingerprint, ""
        self._still_since = now - _seconds_since_written(first.files)
        self.next_look = now

    @property
    def is_settling(self) -> bool:
        """Whether a change has been seen, and is yet to be reported."""
        return self._last_seen != self._reported

    def has_settled_anew(self, now: float) -> bool:
        """Return True once for the folder as it is at first, and once for each change, when it has come to rest."""
        if now < self.next_look:
            return False
        began, before = time.thread_time(), self._last_seen
        self._last_seen = self._state().fingerprint
        rest_s = (time.thread_time() - began) / _BUSY_SHARE
        if self._last_seen != before:
            self._still_since = now
        has_settled = self.is_settling and now >= self._still_since + self._settling_s
        if has_settled:
            self._reported = self._last_seen
        every_s = min(self._every_s, self._settling_s) if self.is_settling else self._every_s
        self.next_look = now + max(every_s, rest_s)
        return has_settled


def state_of(folder: Path, labels: Path | None = None, encoding: str = UTF_8) -> State:
    """Open no image and log nothing, so that it can be polled. A folder that cannot be listed has a state too."""
    try:
        of_labels = vector_files.version(labels) if labels else ()
        if folder.is_dir() or folders.is_image(folder) or products.is_metadata(folder):
            rasters = folders.rasters_at(folder)
            of_products = (path for files in products.among(rasters).scenes for path in files)
            images = sorted({*rasters, *of_products, *filter(Path.exists, [folder / sample_table.FILE])})
            versions = [scenes.version((path,)) for path in images]
            return State(storage.fingerprint(versions, of_labels), [*images, labels or folder])
        rows = [(_files(folder.parent, row), row) for row in _entries(folder, encoding) if row.file]
        if not rows:  # Its rows may be samples themselves.
            return State(storage.fingerprint(scenes.version((folder,))), [folder])
        described = sorted(str((scenes.version(files), row.labels, row.side)) for files, row in rows)
        return State(storage.fingerprint(described), [folder, *(path for files, _ in rows for path in files)])
    except (InputError, OSError) as error:
        return State(storage.fingerprint(str(error)))


def _entries(table: Path, encoding: str) -> list[label_table.Entry]:
    with suppress(InputError):
        return label_table.read(table, encoding).entries
    return []


def _files(folder: Path, row: label_table.Entry) -> tuple[Path, ...]:
    """Return a row's image, and its mask if it names one."""
    masks = (folder / label.replace("\\", "/") for label in row.labels if has_image_suffix(label))
    return folder / (row.file or ""), *masks


def _seconds_since_written(files: Sequence[Path]) -> float:
    """A copy can keep a file's time of modification, but not its time of change."""
    newest = 0.0
    for path in files:
        with suppress(OSError):
            newest = max(newest, path.stat().st_ctime)
    return max(0.0, time.time() - newest)
