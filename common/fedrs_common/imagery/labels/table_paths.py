"""Finding the files that a table names, which may lack a suffix or a folder, or be paths of another machine."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from fedrs_common.errors import InputError
from fedrs_common.imagery.decoding import SUFFIXES
from fedrs_common.imagery.labels import folders, roles
from fedrs_common.imagery.labels.items import nfc

Parts = tuple[str, ...]

_URL = re.compile(r"[a-z][a-z0-9]+:/+([^?#]*).*", re.IGNORECASE)
_ABSOLUTE = re.compile(r"/|~|[a-z]:", re.IGNORECASE)


class AmbiguousPathError(InputError):
    def __init__(self, written: str, problem: str) -> None:
        super().__init__(f"{written} {problem}. Write its path from the table's folder, with its suffix.")
        self.written = written


def has_image_suffix(written: str) -> bool:
    return written[written.rfind(".") :].lower() in SUFFIXES


def _folded(text: str) -> str:
    return nfc(text).casefold()


def _parts(folder: str) -> Parts:
    return tuple(part for part in _folded(folder).split("/") if part not in ("", ".", ".."))


def _as_posix(written: str) -> str:
    path = written.replace("\\", "/")
    return f"/{unquote(url[1])}" if ":/" in path and (url := _URL.fullmatch(path)) else path


class _Shelf:
    """The images of some folders, by name and by stem."""

    def __init__(self, contents: Iterable[tuple[str, Sequence[str]]]) -> None:
        self._files = [(folder, name) for folder, names in contents for name in names]

    def matches(self, name: str) -> list[str]:
        """Windows ignores case and macOS stores names decomposed, but a name as it is written comes first."""
        if not has_image_suffix(name):
            found = self._by_stem.get(_folded(name), [])
            exact = (path for path in found if path.rpartition("/")[2].rpartition(".")[0] == name)
        else:
            found = self._by_name.get(_folded(name), [])
            exact = (path for path in found if path.rpartition("/")[2] == name)
        return found if len(found) < 2 else list(exact) or found

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        return self._index((name for _, name in self._files))

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        return self._index((name.rpartition(".")[0] for _, name in self._files))

    def _index(self, keys: Iterable[str]) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for key, (folder, name) in zip(keys, self._files, strict=True):
            index.setdefault(_folded(key), []).append(folder + name)
        return index


class Finder:
    """Looks where a path leads from `root`, and else for the folders below `root` whose paths end as it does.

    It works a folder at a time. So each is read once, and a missing file is not taken for its namesake in another.
    """

    def __init__(self, root: Path, *, of_masks: bool = False) -> None:
        self._root, self._of_masks = root, of_masks
        self._shelves: dict[tuple[str, ...], _Shelf] = {}

    def matches(self, written: Iterable[str]) -> dict[str, list[str]]:
        """The images that each path may mean, from `root` where they are below it. One that means none is left out."""
        return self._search(written)[0]

    def files(self, written: Iterable[str]) -> dict[str, str]:
        """As `matches`, where each has one."""
        found, searched = self._search(written)
        for text, files in found.items():
            if len(files) > 1:
                raise AmbiguousPathError(text, f"may be {' or '.join(sorted(files)[:3])}")
        claims: dict[str, str] = {}
        for text in searched:
            other = claims.setdefault(found[text][0], text)
            if other is not text and _parts(_as_posix(other))[:-1] != _parts(_as_posix(text))[:-1]:
                raise AmbiguousPathError(text, f"and {other} would both be {found[text][0]}")
        return {text: files[0] for text, files in found.items()}

    def _search(self, written: Iterable[str]) -> tuple[dict[str, list[str]], list[str]]:
        """Return the images that each path may mean, and the paths that were not found where they lead."""
        by_folder = defaultdict[str, dict[str, str]](dict)
        for text in written:
            folder, slash, name = _as_posix(text).rpartition("/")
            by_folder[folder + slash][text] = name
        found: dict[str, list[str]] = {}
        lost = []
        for folder, names in by_folder.items():
            found |= (there := _on(self._at(folder), names))
            lost += [] if there else [folder]
        taken = {file for files in found.values() for file in files} if lost else set()
        searched: list[str] = []
        for folder, fixed in _fixed_depths(lost, by_folder).items():
            elsewhere = _on(self._like(_parts(folder), fixed), by_folder[folder])
            if folder:  # A file that another row leads straight to is not also in a folder that is missing.
                elsewhere = {text: files for text, files in elsewhere.items() if not taken.issuperset(files)}
            found |= elsewhere
            searched += elsewhere
        return found, searched

    def _at(self, folder: str) -> _Shelf:
        for spelling in dict.fromkeys((folder, nfc(folder), unicodedata.normalize("NFD", folder))):
            path = self._root / spelling
            with suppress(OSError, ValueError), os.scandir(path) as entries:
                names = [entry.name for entry in entries if has_image_suffix(entry.name) and entry.is_file()]
                return _Shelf([(self._prefix(path), names)])
        return _Shelf([])

    def _prefix(self, folder: Path) -> str:
        inside = folder.relative_to(self._root) if folder.is_relative_to(self._root) else folder
        return f"{inside.as_posix().removesuffix('/')}/" if inside.parts else ""

    def _like(self, parts: Parts, fixed: int) -> _Shelf:
        """The folders with the longest ending in common: all of their own path, or `fixed` parts at least."""
        for depth in range(len(parts), -1, -1):
            ending, before = parts[len(parts) - depth :], parts[: len(parts) - depth]
            side = roles.side(before[-1]) if before else None
            key = (*ending, f"/{depth >= fixed}/{side}")
            if key not in self._shelves:
                fitting = [
                    folder
                    for folder, rest in self._endings.get(ending, ())
                    if not rest or (depth >= fixed and _may_hold(rest, side, self._of_masks))
                ]
                if not fitting:
                    continue
                self._shelves[key] = _Shelf((folder, self._contents[folder]) for folder in fitting)
            return self._shelves[key]
        return _Shelf([])

    @cached_property
    def _contents(self) -> dict[str, list[str]]:
        images = ((parent, list(filter(has_image_suffix, names))) for parent, names in folders.walk(self._root))
        return {self._prefix(Path(parent)): names for parent, names in images if names}

    @cached_property
    def _endings(self) -> dict[Parts, list[tuple[str, Parts]]]:
        """For each way that a folder's path ends, those folders, with what comes before."""
        endings = defaultdict[Parts, list[tuple[str, Parts]]](list)
        for folder in self._contents:
            parts = _parts(folder)
            for cut in range(len(parts) + 1):
                endings[parts[cut:]].append((folder, parts[:cut]))
        return endings


def _on(shelf: _Shelf, names: Mapping[str, str]) -> dict[str, list[str]]:
    return {text: files for text, name in names.items() if (files := shelf.matches(name))}


def _may_hold(rest: Parts, side: str | None, of_masks: bool) -> bool:
    """Whether folders that a path does not name may hold its file. A mask, or the other side, has only a namesake."""
    is_other_side = side is not None and roles.side(rest[-1]) not in (None, side)
    is_other_kind = any((roles.names_masks(part) and not of_masks) or roles.names_thumbnails(part) for part in rest)
    return not is_other_side and not is_other_kind


def _fixed_depths(lost: Sequence[str], everywhere: Iterable[str]) -> dict[str, int]:
    """How many of each folder's last parts must be found here. Only what a machine's paths share may have changed."""
    machines = defaultdict[str, list[Parts]](list)
    for folder in filter(_ABSOLUTE.match, everywhere):
        machines[_folded(folder[:1])].append(_parts(folder))
    shared = {machine: roles.shared_start(paths) for machine, paths in machines.items()}
    return {
        folder: len(_parts(folder)) - (shared[_folded(folder[:1])] if _ABSOLUTE.match(folder) else 0) for folder in lost
    }
