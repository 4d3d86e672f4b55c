"""What stations can download: versions of each part, whole or as a difference from an earlier one."""

import functools
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedrs_common import storage
from fedrs_common.errors import FedrsError
from fedrs_common.protocol.encodings import Encodings
from fedrs_common.tensors import Arrays, Tensors
from fedrs_common.wire import chunks, codecs, versions
from fedrs_common.wire.chunks import PayloadError
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.coordinator_pb2 import Part
from fedrs_proto.v1.tensors_pb2 import Chunk

_HISTORY_BYTES = 1 << 30


@dataclass(frozen=True)
class _Version:
    version: str
    wire: Tensors
    whole: list[Chunk]
    size: int
    since: Callable[[str], list[Chunk]]


class ModelVersions:
    """Earlier versions are on disk, so memory does not grow with the rounds."""

    def __init__(self, encodings: Encodings, folder: Path) -> None:
        self._encodings = encodings
        self._folder = folder
        self._history = encodings.config.compression.history if encodings.compress else 0
        self._current: dict[str, _Version] = {}
        self._encoding = threading.Lock()
        self._kept = functools.lru_cache(maxsize=2)(self._read_kept)

    def publish(
        self, name: str, arrays: Arrays, steps_before: Sequence[float] = (), *, first: bool = False
    ) -> list[float]:
        """Return the steps of its grid, for the next version. The `first` is kept for ever: new stations hold it."""
        wire = self._encodings.part(name).shrink(arrays, np.random.default_rng(0), steps_before)
        self._current.pop(name, None)  # Frees the last version before the next is encoded.
        current = self._current[name] = self._version(
            name, wire, chunks.encode(wire, compress=self._encodings.compress)
        )
        if self._history and wire:
            self._archive(name, current.version, current.whole, first=first)
        return codecs.steps_of(wire)

    def publish_exact(self, name: str, arrays: Arrays) -> Part:
        """Offer tensors as they are, whatever the run's codec, and only ever whole."""
        wire = Tensors(arrays)
        whole = chunks.encode(wire, compress=True)
        self._current[name] = _Version(versions.name_of(wire), wire, whole, chunks.sent_size(whole), lambda _: whole)
        return self.part(name)

    def _version(self, name: str, wire: Tensors, whole: list[Chunk]) -> _Version:
        since = functools.lru_cache(maxsize=2)(functools.partial(self._difference, name, wire, whole))
        return _Version(versions.name_of(wire), wire, whole, chunks.sent_size(whole), since)

    def keep(self, name: str) -> None:
        """Go on serving the current version once it has been replaced, also after a restart."""
        current = self._current[name]
        spool = Spool(self._folder / f"{name}.kept.{current.version}", Chunk)
        if len(spool) != len(current.whole):
            spool.delete()
            spool.extend(current.whole)
            storage.sync(spool.path)

    def keep_only(self, named: Collection[str]) -> None:
        for file in self._folder.glob("*.kept.*"):
            if file.suffix[1:] not in named:
                file.unlink()

    def _read_kept(self, name: str, version: str) -> _Version:
        whole = list(Spool(self._folder / f"{name}.kept.{version}", Chunk).read())
        return self._version(name, chunks.decode(whole, self._encodings.part(name).layout), whole)

    def _find(self, part: Part) -> _Version | None:
        current = self._current.get(part.name)
        if current is not None and current.version == part.version:
            return current
        if part.name not in self._encodings.layouts.parts or not part.version.isalnum():
            return None
        try:
            return self._kept(part.name, part.version[:64])
        except (PayloadError, OSError):
            return None

    def _archive(self, name: str, version: str, whole: list[Chunk], *, first: bool) -> None:
        earlier = sorted(self._folder.glob(f"{name}.later*"), reverse=True)
        serial = int(earlier[0].suffixes[0].removeprefix(".later")) + 1 if earlier else 0
        spool = Spool(self._folder / f"{name}.{'first' if first else f'later{serial:010}'}.{version}", Chunk)
        spool.delete()
        spool.extend(whole)
        for file in earlier[max(1, min(self._history, _HISTORY_BYTES // spool.size)) :]:
            file.unlink()

    def part(self, name: str) -> Part:
        return Part(name=name, version=self._current[name].version, bytes=self._current[name].size)

    def as_received(self, part: Part) -> Tensors:
        found = self._find(part)
        if found is None:
            raise FedrsError(f"Version {part.version} of the {part.name} is missing from {self._folder}.")
        return self._encodings.part(part.name).expand(found.wire)

    def has(self, part: Part) -> bool:
        return self._find(part) is not None

    def forget_history(self) -> None:
        """Delete the earlier versions that are kept only to send differences from."""
        self._kept.cache_clear()
        current = {found.version for found in self._current.values()}
        for file in self._folder.glob("*.later*"):
            if file.suffix[1:] not in current:
                file.unlink()

    def fetch(self, part: Part, held: str = "") -> list[Chunk] | None:
        """Return None if that version is gone. It may take a while, and any thread may call it."""
        found = self._find(part)
        if found is None:
            return None
        if not self._history or not held.isalnum():
            return found.whole
        with self._encoding:
            return found.since(held)

    def _difference(self, name: str, wire: Tensors, whole: list[Chunk], held: str) -> list[Chunk]:
        for file in self._folder.glob(f"{name}.*.{held[:64]}"):
            try:
                old = chunks.decode(Spool(file, Chunk).read(), self._encodings.part(name).layout)
            except (PayloadError, OSError):
                continue  # A crash tore it, or it has just been pruned.
            change = chunks.encode(versions.difference(wire, old), compress=True)
            for chunk in change:
                chunk.difference = True
            return min(whole, change, key=chunks.sent_size)
        return whole
