"""A transfer is one stream of bytes, which moves in calls from any offset, and within a call in pieces."""

import bisect
import math
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fedrs_common.wire import overhead

LENGTH = struct.Struct("<I")
"""Stands before each record of the stream."""

# Nothing can overtake a call's bytes, so it must end well before a ping behind them is given up.
CALL_S = 10.0
# The pieces of the longest call are larger than any chunk, so on a good link each chunk is one message.
SHORTEST_CALL, LONGEST_CALL = 8 * 1024, 1 << 30
# A short call may have been only a burst that the link allows.
_GROWTH = 32
_SMALLEST_PIECE, _PIECES_IN_A_CALL = 4 * 1024, 512
_PIECE_FIELDS, _CALL_FIELDS = 8, 150


def framed(record: bytes) -> bytes:
    return LENGTH.pack(len(record)) + record


def piece_size(call_length: int) -> int:
    return max(_SMALLEST_PIECE, min(call_length, LONGEST_CALL) // _PIECES_IN_A_CALL)


def next_length(moved: float, seconds: float) -> int:
    """How many bytes to move in a call, after one that moved so many in that time."""
    return int(max(SHORTEST_CALL, min(moved * CALL_S / max(seconds, CALL_S / _GROWTH), LONGEST_CALL)))


def on_the_wire(size: int, rate: float) -> int:
    """About what it costs, both ways together, to move `size` bytes at that many a second."""
    length = next_length(rate * CALL_S, CALL_S)
    piece = piece_size(length)
    for_a_piece = overhead.on_the_wire(piece + _PIECE_FIELDS) - piece
    for_a_call = overhead.CALL_UP + overhead.CALL_DOWN + _CALL_FIELDS
    return size + math.ceil(size / piece) * for_a_piece + math.ceil(size / length) * for_a_call


class Span(NamedTuple):
    """The place of one piece in its transfer."""

    start: int
    end: int
    raw: int
    """Its share of the transfer's size before compression. The shares add up, wherever the pieces are cut."""


def spans(bounds: Sequence[int], raw: int, offset: int, call_length: int) -> Iterator[Span]:
    """Cut a call into pieces, none across two records. `bounds` has the offset of each record, and last of the end."""
    total, size = bounds[-1], piece_size(call_length)
    call_end = min(offset + call_length, total)
    while offset < call_end:
        end = min(offset + size, call_end, bounds[bisect.bisect_right(bounds, offset)])
        yield Span(offset, end, raw * end // total - raw * offset // total)
        offset = end
