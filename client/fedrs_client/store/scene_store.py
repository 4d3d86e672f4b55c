"""The scenes of one share on disk. Each has a checksum, so a damaged scene is only a gap to ask for again."""

import heapq
import logging
import struct
from collections.abc import Collection, Iterable, Iterator
from itertools import islice, pairwise
from pathlib import Path

from zlib_ng import zlib_ng

from fedrs_common import storage
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.data_pb2 import Scene

log = logging.getLogger(__name__)

_SUFFIX = ".scenes2"
"""It names the format, in which a record is a checksum, the index, and then the Scene."""
_NUMBER = struct.Struct("<I")


class SceneStore:
    def __init__(self, folder: Path, fingerprint: str) -> None:
        self._spool = Spool(folder / (fingerprint + _SUFFIX), Scene)
        self.indices: set[int] = set()
        if not all(map(self._admit, self._spool.serialised())):
            log.warning("%s is damaged, so only its sound scenes are kept", self._spool.path)
            self._rewrite()

    def _admit(self, record: bytes) -> bool:
        if is_sound := _is_sound(record):
            self.indices.add(_index(record))
        return is_sound

    def _rewrite(self) -> None:
        with storage.replacing(self._spool.path) as draft:
            draft.unlink(missing_ok=True)
            Spool(draft, Scene).extend(record for record in self._spool.serialised() if self._admit(record))
        self._spool = Spool(self._spool.path, Scene)

    def __len__(self) -> int:
        return len(self.indices)

    def extend(self, scenes: Iterable[Scene]) -> None:
        """Keep the scenes that it does not have yet."""
        records = (_record(scene) for scene in scenes if scene.index not in self.indices)
        self._spool.extend(record for record in records if self._admit(record))

    def read(self, wanted: Collection[int]) -> Iterator[Scene]:
        """Yield scenes in the order of their indices, although those that filled gaps were stored last."""
        if not (held := self.indices.intersection(wanted)):
            return
        stored = map(_index, self._spool.serialised())
        turns = [place for place, (before, index) in enumerate(pairwise(stored), 1) if index < before]
        bounds = pairwise([0, *turns, len(self._spool)])
        rising = [islice(self._spool.serialised(start), end - start) for start, end in bounds]
        for record in heapq.merge(*rising, key=_index):
            if _index(record) in held:
                yield Scene.FromString(record[2 * _NUMBER.size :])

    def sync(self) -> None:
        if self._spool.path.exists():
            storage.sync(self._spool.path)

    def delete_others(self) -> None:
        for outdated in set(self._spool.path.parent.glob(f"*{_SUFFIX}")) - {self._spool.path}:
            outdated.unlink()


def _record(scene: Scene) -> bytes:
    body = _NUMBER.pack(scene.index) + scene.SerializeToString()
    return _NUMBER.pack(zlib_ng.crc32(body)) + body


def _is_sound(record: bytes) -> bool:
    checksum, body = record[: _NUMBER.size], record[_NUMBER.size :]
    return len(body) > _NUMBER.size and checksum == _NUMBER.pack(zlib_ng.crc32(body))


def _index(record: bytes) -> int:
    return int(_NUMBER.unpack_from(record, _NUMBER.size)[0])
