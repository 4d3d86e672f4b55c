"""The run's whole ledger: what the coordinator counted, and what the data server reported."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from fedrs_common import storage
from fedrs_common.facts import Facts
from fedrs_common.wire import chunks
from fedrs_common.wire.chunks import PayloadError
from fedrs_common.wire.ledger import EVERYONE, Direction, Entry, Kind, Ledger
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.tensors_pb2 import Chunk


@dataclass(frozen=True)
class _Saved:
    own: list[Entry] = field(default_factory=list)
    reported: dict[str, list[Entry]] = field(default_factory=dict)
    uploads: dict[str, int] = field(default_factory=dict)
    """The size of each upload's file. So many of its bytes are in `own`."""


class Traffic:
    """It is saved apart from the checkpoints, because the bytes of a round that is lost were still spent."""

    def __init__(self, facts: Facts, uploads: Path, *, pooled: bool) -> None:
        self._facts = facts
        self._table = facts.table("traffic", _Saved)
        self._uploads = uploads
        saved = self._table.get() or _Saved()
        self.own = Ledger(saved.own, pooled=pooled)
        self._reported = saved.reported

    def recover_uploads(self) -> None:
        """Count the bytes that reached the disk after the last save, and so were forgotten in a crash."""
        counted = (self._table.get() or _Saved()).uploads
        for name, size in self._upload_sizes().items():
            if (grown := size - counted.get(name, 0)) > 0:
                station, _, rest = name.partition(".")  # A secret upload has no id in its name, and cannot be read.
                raw = _raw_size(self._uploads / name) * grown // size if rest else 0
                self.own.add(int(station) if rest else EVERYONE, Direction.UP, Kind.UPDATE, grown, raw or grown)
        self.save()

    def _upload_sizes(self) -> dict[str, int]:
        sizes = {}
        for file in storage.files_named(self._uploads, ""):
            with suppress(FileNotFoundError):
                sizes[file.name] = file.stat().st_size
        return sizes

    def report(self, instance: str, totals: Iterable[Entry]) -> None:
        self._reported = {**self._reported, instance: list(totals)}

    def entries(self) -> list[Entry]:
        return _joined(self.own.entries(), self._reported)

    def save(self) -> list[Entry]:
        """Return the totals as they were saved. It must come before an upload's file is deleted."""
        with self._facts.together():
            sizes = self._upload_sizes()  # First, since bytes are counted before they are written.
            self._table.put(now := _Saved(self.own.entries(), self._reported, sizes))
        return _joined(now.own, now.reported)


def _joined(own: Iterable[Entry], reported: dict[str, list[Entry]]) -> list[Entry]:
    return Ledger(chain(own, *reported.values())).entries()


def _raw_size(upload: Path) -> int:
    with suppress(PayloadError):
        return sum(map(chunks.raw_size, Spool(upload, Chunk).read()))
    return 0
