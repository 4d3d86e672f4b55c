"""A transfer as one stream of bytes, which is moved in short calls and small pieces from any offset."""

import bisect
import math
import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from zlib_ng import zlib_ng

from fedrs_common.wire import framing
from fedrs_proto.v1.tensors_pb2 import Piece

LENGTH = struct.Struct("<I")
"""Stands before each record of the stream."""

# Nothing can overtake a call's bytes, so it must end well before a ping behind them is given up.
CALL_S = 10.0
_SHORTEST_CALL, _LONGEST_CALL = 8 * 1024, 128 << 20
# A short call may have been only a burst that the link allows.
_GROWTH = 32
_SMALLEST_PIECE, _PIECES_IN_A_CALL = 4 * 1024, 512
_PIECE_FIELDS, _CALL_FIELDS = 8, 150


def framed(record: bytes) -> bytes:
    return LENGTH.pack(len(record)) + record


def piece_size(call_length: int) -> int:
    return max(_SMALLEST_PIECE, min(call_length, _LONGEST_CALL) // _PIECES_IN_A_CALL)


def on_the_wire(size: int, rate: float) -> int:
    """About what it costs, both ways together, to move `size` bytes at that many a second."""
    length = _bounded(rate * CALL_S)
    piece = piece_size(length)
    for_a_piece = framing.on_the_wire(piece + _PIECE_FIELDS) - piece
    for_a_call = framing.CALL_UP + framing.CALL_DOWN + _CALL_FIELDS
    return size + math.ceil(size / piece) * for_a_piece + math.ceil(size / length) * for_a_call


def _bounded(length: float) -> int:
    return int(max(_SHORTEST_CALL, min(length, _LONGEST_CALL)))


def next_length(moved: int = 0, seconds: float = 0.0) -> int:
    """How many bytes to move in a call, after one that moved so many in that time. With none, in the first."""
    return _bounded(moved * CALL_S / max(seconds, CALL_S / _GROWTH))


@dataclass(frozen=True)
class Index:
    """What is costly to learn of a transfer, and small enough to keep."""

    starts: list[int]
    """The offset of each record, and last that of the end."""
    checksums: list[int]
    """The CRC-32 of all the bytes before each of those."""
    raw: int

    @staticmethod
    def of(records: Iterable[bytes], raw: int) -> "Index":
        starts, checksums = [0], [0]
        for record in map(framed, records):
            starts.append(starts[-1] + len(record))
            checksums.append(zlib_ng.crc32(record, checksums[-1]))
        return Index(starts, checksums, raw)


class Transfer:
    """The sender's side. `records` gives them from any one on."""

    def __init__(self, index: Index, records: Callable[[int], Iterable[bytes]]) -> None:
        self.size, self.checksum = index.starts[-1], index.checksums[-1]
        self._index = index
        self._records = records

    @staticmethod
    def of_one(record: bytes, raw: int) -> "Transfer":
        return Transfer(Index.of([record], raw), lambda first: [record][first:])

    def begins_with(self, length: int, checksum: int) -> bool:
        """Whether what a receiver holds is the start of these very bytes."""
        if length >= self.size:
            return (length, checksum) == (self.size, self.checksum)
        place = self._place(length)
        record = framed(next(iter(self._records(place))))
        return checksum == zlib_ng.crc32(record[: length - self._index.starts[place]], self._index.checksums[place])

    def pieces(self, offset: int, length: int, size: int) -> Iterator[Piece]:
        """None of them spans two records."""
        end, first = min(offset + length, self.size), self._place(offset)
        records = map(framed, self._records(first))
        for start in self._index.starts[first:]:
            if offset >= end:
                return
            record = next(records)
            while offset < (stop := min(offset + size, start + len(record), end)):
                raw = self._raw_before(stop) - self._raw_before(offset)
                yield Piece(data=record[offset - start : stop - start], raw=raw)
                offset = stop

    def _place(self, offset: int) -> int:
        return bisect.bisect_right(self._index.starts, offset) - 1

    def _raw_before(self, offset: int) -> int:
        """Spread evenly, so that the pieces add up to the whole wherever they are cut."""
        return self._index.raw * offset // self.size
