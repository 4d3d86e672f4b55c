"""Recognising a segmentation set: which files are masks, and of which images."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache
from pathlib import PurePosixPath
from typing import NamedTuple

from fedrs_common.imagery.labels import roles
from fedrs_common.names import class_key

_MARKS = roles.MAYBE_MASKS - {"target", "targets", "reference"}
_MAY_BE_MARKED = re.compile("|".join(sorted(_MARKS)), re.IGNORECASE)
_ROLES = roles.MAYBE_IMAGES | roles.MAYBE_MASKS


class Pair(NamedTuple):
    image: str | None
    """None if no image's name matches the mask's."""
    mask: str


def pairs(files: Iterable[str], class_keys: Collection[str] = ()) -> list[Pair]:
    """Find the masks among `files`, which are paths below one folder. A folder with a class's name is not of masks.

    A mask is in a folder of masks, such as masks/ beside images/, or is x_mask.png beside x.png.
    """
    folders = defaultdict[tuple[str, ...], list[str]](list)
    for file in files:
        folders[tuple(file.split("/")[:-1])].append(file)
    of_masks = _folders_of_masks(folders, class_keys)
    found = [pair for folder in folders if folder not in of_masks for pair in _beside_their_images(folders[folder])]
    taken = {pair.mask for pair in found}
    others = [file for folder in folders if folder not in of_masks for file in folders[folder] if file not in taken]
    # The images' folder may be named for anything, such as their sensor, so the masks' level is tried without it too.
    levels = [None, *set(of_masks.values())] if of_masks else []
    images = {level: {_subject(file, level): file for file in others} for level in levels}
    for folder, level in of_masks.items():
        for mask in folders[folder]:
            found.append(Pair(images[None].get(_subject(mask)) or images[level].get(_subject(mask, level)), mask))
    return sorted(found, key=lambda pair: pair.mask)


def _folders_of_masks(folders: Collection[tuple[str, ...]], class_keys: Collection[str]) -> dict[tuple[str, ...], int]:
    """Each with the level of its path that says so."""
    places = {folder[: level + 1] for folder in folders for level in range(len(folder))}
    places = {place for place in places if not (class_key(place[-1]) in class_keys or roles.names_no_label(place[-1]))}
    beside_images = {place[:-1] for place in places if _says(place[-1], roles.MAYBE_IMAGES, roles.MAYBE_MASKS)}
    tops = {
        place
        for place in places
        if roles.names_masks(place[-1]) or (place[:-1] in beside_images and _says(place[-1], roles.MAYBE_MASKS))
    }
    return {folder: level for folder in folders for level in range(len(folder)) if folder[: level + 1] in tops}


def _says(name: str, one_of: frozenset[str], none_of: frozenset[str] = frozenset()) -> bool:
    words = set(roles.words(name))
    return not words.isdisjoint(one_of) and words.isdisjoint(none_of)


def _beside_their_images(files: list[str]) -> list[Pair]:
    names = {file: file.rpartition("/")[2] for file in files}
    marked = {file for file, name in names.items() if _MAY_BE_MARKED.search(name) and _says(name, _MARKS)}
    images = {_subject(file): file for file in files if file not in marked} if marked else {}
    return [Pair(images[subject], mask) for mask in marked if (subject := _subject(mask)) in images]


def _subject(file: str, without_level: int | None = None) -> tuple[str, ...]:
    """What an image's path and its mask's have in common."""
    folder, _, name = file.rpartition("/")
    return (
        *_folder_subject(folder, without_level),
        "/",
        *(w for w in roles.words(PurePosixPath(name).stem) if w not in _ROLES),
    )


@lru_cache
def _folder_subject(folder: str, without_level: int | None) -> tuple[str, ...]:
    parts = (roles.words(part) for level, part in enumerate(folder.split("/")) if level != without_level)
    return tuple(word for part in parts for word in part if _ROLES.isdisjoint(part) or _is_place(word))


def _is_place(word: str) -> bool:
    return word.isdecimal() or roles.side(word) is not None
