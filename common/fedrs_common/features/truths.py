"""The cache's packed truths. Their lengths differ, so each is kept in a table as pieces of one length."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from fedrs_common import storage
from fedrs_common.features.table import Table

_PIECE_BYTES = 256


class Truths:
    """A truth is asked for by its image's stamp, and its length in bytes."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._pieces = Table(file)

    def add(self, truths: Mapping[str, bytes]) -> None:
        if keys := [key for stamp, truth in truths.items() for key in _keys(stamp, len(truth))]:
            padded = b"".join(truth + bytes(-len(truth) % _PIECE_BYTES) for truth in truths.values())
            self._pieces.add(keys, np.frombuffer(padded, np.uint8).reshape(len(keys), _PIECE_BYTES))

    def has(self, stamp: str, length: int) -> bool:
        return all(key in self._pieces for key in _keys(stamp, length))

    def read(self, wanted: Iterable[tuple[str, int]]) -> list[bytes]:
        sized = [(_keys(stamp, length), length) for stamp, length in wanted]
        keys = [key for own, _ in sized for key in own]
        pieces = iter(next(self._pieces.select(keys).read([np.arange(len(keys))])) if keys else ())
        return [b"".join(next(pieces).tobytes() for _ in own)[:length] for own, length in sized]

    def keep_only(self, wanted: Iterable[tuple[str, int]]) -> None:
        self._pieces.keep_only({key for stamp, length in wanted for key in _keys(stamp, length)})


def _keys(stamp: str, length: int) -> list[str]:
    return [storage.fingerprint(stamp, start) for start in range(0, length, _PIECE_BYTES)]
