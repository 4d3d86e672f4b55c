"""Which image each row of a cache was made from, so that the next cache can take the row over."""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fedrs_common import storage
from fedrs_common.errors import InputError
from fedrs_common.imagery import holdout
from fedrs_common.imagery.patches import View
from fedrs_common.tensors import Array

log = logging.getLogger(__name__)

FORMAT = 1
_FILE = "origins.json"


@dataclass(frozen=True)
class Origins:
    encoding: str
    """Names how a row follows from what the station sees of an image."""
    train: list[tuple[str, str]] = field(default_factory=list)
    """For each row, its image's content and its file's stamp. The stamp is empty if there is no file."""
    held_out: list[tuple[str, str]] = field(default_factory=list)

    def add(self, content: str, stamp: str, *, held_out: bool) -> None:
        (self.held_out if held_out else self.train).append((content, stamp))


def content_of(view: View) -> str:
    """Names all that an encoder is given of an image: its visible pixels, and where they are."""
    positions = None if view.positions is None else view.positions.tolist()
    return storage.fingerprint(holdout.digest(view.pixels).hex(), positions)


def digest(contents: Iterable[str], labels: Array, classes: Sequence[str]) -> str:
    """Names some images and their classes, in whatever order either is listed."""
    return storage.fingerprint(
        sorted(zip(contents, (_named(np.asarray(label), classes) for label in labels), strict=True))
    )


def _named(label: Array, classes: Sequence[str]) -> str:
    if label.ndim < 2:
        return classes[int(label)] if label.ndim == 0 else repr(sorted(np.compress(label, classes).tolist()))
    parts = (
        (classes[index], holdout.digest(label == index).hex()) for index in np.unique(label) if index < len(classes)
    )
    return repr(sorted(parts))


def write(folder: Path, origins: Origins) -> None:
    """It is not synced, as a file that a crash tears fails its checksum."""
    (folder / _FILE).write_text(json.dumps({"format": FORMAT, **storage.checksummed(vars(origins))}))


def read(folder: Path) -> Origins | None:
    """None if they are damaged, or if the cache is of release 1, which kept none."""
    if not (folder / _FILE).exists():
        return None
    try:
        stored = storage.read_json(folder / _FILE, FORMAT)
        if stored.pop_checksum():
            return stored.parsed(Origins)
    except InputError as error:
        log.debug("%s", error)
    log.warning("%s is damaged, so the images are read again", folder / _FILE)
    return None
