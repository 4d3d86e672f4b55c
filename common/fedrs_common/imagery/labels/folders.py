"""Labelled images in class folders, however they are wrapped or split."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from fedrs_common.errors import InputError
from fedrs_common.imagery.decoding import SUFFIXES
from fedrs_common.imagery.labels.items import SIDES, Item, Listing, Side, nfc
from fedrs_common.names import class_key

EXPECTED = "It needs a folder for each class, with that class's images inside, or a CSV of path and label."
_LITTER = {"__macosx", "@eadir", "$recycle.bin", "__pycache__", "thumbs.db", "desktop.ini", "lost+found"}
_SIDECARS = (".xml", ".ovr", ".msk", ".tfw", ".jgw", ".pgw", ".j2w", ".wld", ".prj", ".json", ".txt", ".md", ".csv")


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER or name.lower().endswith(_SIDECARS)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def subfolders(root: Path) -> list[Path]:
    if not root.is_dir():
        raise InputError(f"{'Not a folder:' if root.exists() else 'No such folder:'} {root}. {EXPECTED}")
    return sorted(path for path in root.iterdir() if path.is_dir() and not _is_litter(path.name))


def files_under(folder: Path) -> list[Path]:
    """Every file that is not litter. Links to folders are followed, each once."""
    found, visited = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True, onerror=_raise):
        real = os.path.realpath(parent)
        folders[:] = [] if real in visited else sorted(name for name in folders if not _is_litter(name))
        found += [] if real in visited else [Path(parent, name) for name in files if not _is_litter(name)]
        visited.add(real)
    return sorted(found)


def _raise(error: OSError) -> None:
    raise error


def unwrapped(root: Path, class_keys: Collection[str] = ()) -> Path:
    """Go down through folders such as EuroSAT/2750, which hold one folder that holds folders and is not a class."""
    while len(inner := subfolders(root)) == 1 and class_key(inner[0].name) not in class_keys and subfolders(inner[0]):
        root = inner[0]
    return root


def station_folders(root: Path) -> list[Path]:
    """Ready-made folders in natural order, so that client_2 comes before client_10."""

    def natural(folder: Path) -> list[str | int]:
        return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", folder.name)]

    return sorted(subfolders(root), key=natural)


def scan(root: Path, class_keys: Collection[str] = ()) -> Listing:
    listing = Listing()
    for top, side in _sides(unwrapped(root, class_keys), class_keys):
        loose = (path for path in sorted(top.iterdir()) if is_image(path) and not _is_litter(path.name))
        listing.skipped += [(path, "it is in no class folder") for path in loose if path.is_file()]
        for folder in subfolders(top):
            for path in files_under(folder):
                if is_image(path):
                    name = nfc(path.relative_to(top).as_posix())
                    listing.items.append(Item(nfc(folder.name), f"{side}/{name}" if side else name, path, side=side))
                else:
                    listing.skipped.append((path, "its name does not end as an image's does"))
    return listing


def _sides(root: Path, class_keys: Collection[str]) -> Iterator[tuple[Path, Side | None]]:
    folders = subfolders(root)
    sides = [SIDES.get(folder.name.lower()) for folder in folders]
    if "train" not in sides or "train" in class_keys or len(set(sides) - {None}) < 2:
        yield root, None
        return
    for folder, side in zip(folders, sides, strict=True):
        if side is None and any(map(is_image, files_under(folder))):
            raise InputError(
                f"{root} has a ready split, and {folder.name!r} is on neither side of it. Move it in or away."
            )
        if side is not None:
            yield unwrapped(folder, class_keys), side
