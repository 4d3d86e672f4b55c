"""Encoded chunks as a transfer of bytes, without going through all of them for each of its calls."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence

from fedrs_common.wire import chunks
from fedrs_common.wire.pieces import Index, Transfer
from fedrs_proto.v1.tensors_pb2 import Chunk

_INDEXES_KEPT = 64


class Downloads:
    """It keeps no chunks, so a version that has been replaced is freed."""

    def __init__(self) -> None:
        self._indexes = OrderedDict[Hashable, Index]()
        self._lock = threading.Lock()

    def transfer(self, encoded: Sequence[Chunk]) -> Transfer:
        """It may take a while, and any thread may call it."""

        def records(first: int) -> Iterator[bytes]:
            return (chunk.SerializeToString() for chunk in encoded[first:])

        content = tuple((c.difference, s.name, s.count, s.packing, s.crc32) for c in encoded for s in c.slices)
        with self._lock:
            index = self._indexes.pop(content, None) or Index.of(records(0), sum(map(chunks.raw_size, encoded)))
            self._indexes[content] = index
            if len(self._indexes) > _INDEXES_KEPT:
                self._indexes.popitem(last=False)
        return Transfer(index, records)
