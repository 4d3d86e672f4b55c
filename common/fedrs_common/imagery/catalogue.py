"""Which labelled images a folder holds. Nothing is decoded until it is read."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedrs_common.config import SAMPLE, Config
from fedrs_common.errors import InputError, suggestion
from fedrs_common.imagery import reader, samples
from fedrs_common.tensors import Array

log = logging.getLogger(__name__)

_EXPECTED = "It needs a folder for each class, with that class's images inside."


@dataclass(frozen=True)
class Item:
    class_name: str
    name: str
    """Its path below the scanned folder, which orders it the same way on every machine."""
    path: Path | None
    """None for a generated scene."""
    owner: int | None = None
    """The station whose ready-made folder it is in."""

    def read(self, size: int) -> Array:
        if self.path is None:
            return samples.scene(self.class_name, int(self.name.rpartition("/")[2]), size)
        return reader.read(self.path, size)

    def stamp(self) -> tuple[str, int, int]:
        """What changes when the file does."""
        if self.path is None or not self.path.exists():
            return (self.name, 0, 0)
        status = self.path.stat()
        return (self.name, status.st_size, status.st_mtime_ns)


def scan(root: Path, owner: int | None = None) -> list[Item]:
    """List the images of a folder of class folders."""
    above = root if owner is None else root.parent
    items = [
        Item(folder.name, path.relative_to(above).as_posix(), path, owner)
        for folder in _folders(root)
        for path in _images(folder)
    ]
    if not items:
        raise InputError(f"{root} holds no images in class folders. {_EXPECTED}")
    return items


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _folders(root: Path) -> list[Path]:
    if not root.is_dir():
        raise InputError(f"{'No such folder:' if not root.exists() else 'Not a folder:'} {root}. {_EXPECTED}")
    return sorted(path for path in root.iterdir() if path.is_dir() and not _is_litter(path.name))


def _images(folder: Path) -> list[Path]:
    found = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not _is_litter(name)]
        found += [Path(parent, name) for name in files if not _is_litter(name)]
    return sorted(path for path in found if path.suffix.lower() in reader.SUFFIXES)


def station_folders(root: Path) -> list[Path]:
    """Ready-made folders in natural order, so that client_2 comes before client_10."""

    def natural(folder: Path) -> list[str | int]:
        return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", folder.name)]

    return sorted(_folders(root), key=natural)


def dealt_images(config: Config) -> list[Item]:
    """List everything at `data.path`."""
    if config.data.path is None:
        raise InputError("data.path is not set, so there are no images to deal. Give --data FOLDER.")
    by_folders = config.stations.partition == "folders"
    if config.data.path == SAMPLE:
        if by_folders:
            raise InputError("The sample scenes have no station folders. Choose another stations.partition.")
        return [Item(c, f"{c}/{n:03}", None) for c in samples.CLASSES for n in range(samples.PER_CLASS)]
    root = Path(config.data.path)
    if not by_folders:
        return scan(root)
    folders = station_folders(root)
    if len(folders) != config.stations.count:
        raise InputError(
            f"{root} holds {len(folders)} station folders, and stations.count is {config.stations.count}. "
            "With partition 'folders', the two must be equal."
        )
    return [item for station, folder in enumerate(folders) for item in scan(folder, station)]


def with_classes(config: Config) -> Config:
    """Fill in `data.classes` from the folders of `data.path`, if it was left out."""
    if config.data.classes is not None:
        return config
    classes = sorted({item.class_name for item in dealt_images(config)})
    if len(classes) < 2:
        raise InputError(f"{config.data.path} holds only the class {classes[0]!r}. {_EXPECTED}")
    return config.changed("data", classes=classes)


def only(items: Sequence[Item], classes: Sequence[str], source: object) -> list[Item]:
    """Keep the federation's classes of a larger collection."""
    if others := sorted({item.class_name for item in items} - set(classes)):
        log.info("Leaving out the folders of %s that are not in data.classes: %s", source, ", ".join(others))
    kept = [item for item in items if item.class_name in classes]
    if not kept:
        raise InputError(f"{source} holds none of the federation's classes: {', '.join(classes)}.")
    return kept


def require_known(items: Sequence[Item], classes: Sequence[str], source: object) -> None:
    for name in sorted({item.class_name for item in items} - set(classes)):
        raise InputError(
            f"{source} has the class folder {name!r}, which the federation lacks.{suggestion(name, classes)} "
            f"Rename it or move it away. The classes are: {', '.join(classes)}."
        )
