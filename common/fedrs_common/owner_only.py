"""Keeping a folder of state, and all in it, from the other users of the machine."""

import logging
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

log = logging.getLogger(__name__)

_OTHERS = 0o077


@contextmanager
def folder(path: Path, *, only: Collection[str] | None = None) -> Iterator[None]:
    """Make the folder if it is new, and close it to all but its owner.

    A folder that is not this process's to close stays as it is: a volume's root that another user owns, a sticky folder
    such as /tmp, or one that holds more than the names in `only`. What fedrs has in it is closed in its place, and so
    is all that the process and its children make until the block ends.
    """
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    entries = [entry for entry in path.iterdir() if entry.name != "lost+found"]
    ours = [entry for entry in entries if only is None or entry.name in only]
    if ours == entries and not path.stat().st_mode & stat.S_ISVTX and _close(path):
        yield
        return
    if still_open := [entry for entry in ours if not entry.is_symlink() and not _close(entry)]:
        log.warning(
            "Other users of this machine may be able to read %s, whose permissions this process cannot change. "
            "Make this user its owner, or choose a folder on a disk that keeps permissions",
            still_open[0],
        )
    before = os.umask(_OTHERS)
    try:
        yield
    finally:
        os.umask(before)


def _close(path: Path) -> bool:
    """Return whether it is now its owner's alone. Some disks accept a change of mode and ignore it."""
    with suppress(OSError):
        if (mode := path.stat().st_mode) & _OTHERS:
            path.chmod(stat.S_IMODE(mode) & ~_OTHERS)
    return not (path.exists() and path.stat().st_mode & _OTHERS)
