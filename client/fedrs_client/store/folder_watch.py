"""Noticing that a station's images have changed, for a run that takes new ones in."""

import time
from pathlib import Path

from fedrs_common import storage
from fedrs_common.errors import InputError
from fedrs_common.imagery.labels import folders, label_table
from fedrs_common.imagery.labels.chips import vector_files
from fedrs_common.imagery.labels.table_paths import has_image_suffix
from fedrs_common.imagery.rasters import scenes
from fedrs_common.text_files import UTF_8

# Listing a large folder takes seconds, so it is given no more than this share of the time.
_BUSY_SHARE = 0.02


class FolderWatch:
    def __init__(self, folder: Path | None, every_s: float, labels: Path | None = None, encoding: str = UTF_8) -> None:
        """With no folder, nothing ever changes."""
        self._folder = folder
        self._labels = labels
        self._encoding = encoding
        self._every_s = every_s
        self._due = 0.0
        self._taken_in = self._last_seen = self._look()

    @property
    def wait_s(self) -> float | None:
        """The seconds until it is time to look again, or None if there is no folder."""
        return None if self._folder is None else max(0.0, self._due - time.monotonic())

    def has_changed(self) -> bool:
        """Return True once for each change, when two looks in a row agree: files may still be being copied."""
        if self.wait_s != 0:
            return False
        before, self._last_seen = self._last_seen, self._look()
        if self._last_seen != before or self._last_seen == self._taken_in:
            return False
        self._taken_in = self._last_seen
        return True

    def _look(self) -> str:
        began = time.thread_time()
        state = "" if self._folder is None else state_of(self._folder, self._labels, self._encoding)
        self._due = time.monotonic() + max(self._every_s, (time.thread_time() - began) / _BUSY_SHARE)
        return state


def state_of(folder: Path, labels: Path | None = None, encoding: str = UTF_8) -> str:
    """Return what changes when an image, a mask or a file of labels is added, removed, renamed or written to.

    It opens no image and logs nothing, so it can be polled. A folder that cannot be listed has a state too.
    """
    try:
        of_labels = vector_files.version(labels) if labels else ()
        if folder.is_dir() or folders.is_image(folder):
            files = folders.files_under(folder) if folder.is_dir() else [folder]
            return storage.fingerprint([scenes.version((path,)) for path in files if folders.is_image(path)], of_labels)
        rows = [row for row in label_table.read(folder, encoding).entries if row.file]
        return storage.fingerprint(sorted(str((_versions(folder.parent, row), row.labels, row.side)) for row in rows))
    except (InputError, OSError) as error:
        return storage.fingerprint(str(error))


def _versions(folder: Path, row: label_table.Entry) -> tuple[str | int, ...]:
    """Return the version of a row's image, and of its mask if it names one."""
    masks = (folder / label.replace("\\", "/") for label in row.labels if has_image_suffix(label))
    return scenes.version((folder / (row.file or ""), *masks))
