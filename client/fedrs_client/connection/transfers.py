"""Downloads and uploads, which go on from any byte after a cut or after a restart of either side."""

import itertools
import time
from collections.abc import Iterator
from typing import Any

from google.protobuf.wrappers_pb2 import UInt64Value

from fedrs_client.connection.link import Check, Link
from fedrs_common.wire import identity, pieces
from fedrs_common.wire.chunks import PayloadError
from fedrs_common.wire.spool import Spool, is_whole
from fedrs_proto.v1 import coordinator_pb2 as pb
from fedrs_proto.v1.data_pb2 import ScenesRequest
from fedrs_proto.v1.tensors_pb2 import ByteRange, Chunk, Piece

Request = pb.DownloadRequest | ScenesRequest

CALL_TIMEOUT_S = 120.0
# How protobuf begins field 1, as bytes and as a number.
_DATA_KEY, _NUMBER_KEY = b"\x0a", b"\x08"


def receive(link: Link, method: str, request: Request, spool: Spool[Any], check: Check) -> Iterator[None]:
    """Add to the spool, call after call, until the server has no more. Yield each time that a piece is on disk."""
    call = link.channel.unary_stream(f"/fedrs.v1.{method}", type(request).SerializeToString, _parse_in_place)
    length = link.first_call(resuming=spool.received > 0)
    while True:
        request.wanted.CopyFrom(_next_bytes(spool, length))
        began, moved, stream = time.monotonic(), 0, call(request)
        try:
            with link.transferring():
                for piece, data in stream:
                    if piece.anew:
                        spool.delete()
                    spool.add_bytes(data)
                    moved += len(data)
                    yield
                    check()
        finally:
            stream.cancel()
        if moved < length:
            return
        length = pieces.next_length(moved, time.monotonic() - began)


def _parse_in_place(message: bytes) -> tuple[Piece, bytes | memoryview]:
    """Part a piece's data from its other fields. Protobuf would copy the data twice, which slows a large round."""
    if not message.startswith(_DATA_KEY):
        return (piece := Piece.FromString(message)), piece.data
    start = 1 + next(at for at in itertools.count(1) if message[at] < 0x80)  # The last byte of the data's length.
    end = start + UInt64Value.FromString(_NUMBER_KEY + message[1:start]).value
    return Piece.FromString(message[end:]), memoryview(message)[start:end]


def _next_bytes(spool: Spool[Any], length: int) -> ByteRange:
    return ByteRange(offset=spool.received, checksum=spool.checksum, length=length)


class Download:
    """A part from the coordinator, or with no `part` the frozen weights. `held` is the version that the station has."""

    def __init__(self, link: Link, spool: Spool[Chunk], part: pb.Part | None = None, held: str = "") -> None:
        self.spool = spool
        self._link = link
        self._request = pb.DownloadRequest(part=part, held=held)

    def left(self, check: Check) -> int:
        """The bytes that the station lacks. Only the coordinator knows the size of a difference."""
        self._request.wanted.CopyFrom(_next_bytes(self.spool, 0))
        (reply,) = self._link.retry(lambda: list(self._link.coordinator.Download(self._request)), check)
        return reply.total - (0 if reply.anew else self.spool.received)

    def finish(self, size_limit: int, check: Check) -> None:
        def attempt() -> None:
            for _ in receive(self._link, "Coordinator/Download", self._request, self.spool, check):
                if self.spool.received > size_limit:
                    raise PayloadError("the coordinator sends more than the model can take")

        if not is_whole(self.spool):
            self._link.retry(attempt, check)
            if not is_whole(self.spool):
                raise PayloadError("the download ended early")


class Upload:
    """An answer for the coordinator. The suffix of its file is its id, and `raw` is its size before compression."""

    def __init__(self, link: Link, task: pb.Task, answer: Spool[Chunk], raw: int, *, is_new: bool) -> None:
        self.id = answer.path.suffix[1:]
        self.size = answer.size
        self._link = link
        self._task = task
        self._answer = answer
        self._raw = raw
        self._resuming = not is_new

    def left(self, check: Check) -> int:
        """The bytes that the coordinator lacks."""
        return self._answer.received - self._link.retry(self._arrived, check)

    def finish(self, check: Check) -> None:
        def attempt() -> None:
            with self._link.transferring():
                length, held = self._link.first_call(resuming=self._resuming), self._arrived()
                self._resuming = True
                while held < self._answer.received:
                    check()
                    began, before = time.monotonic(), held
                    held = self._link.coordinator.Upload(self._pieces(held, length, check)).bytes
                    length = pieces.next_length(min(held - before, length), time.monotonic() - began)

        self._link.retry(attempt, check)

    def _arrived(self) -> int:
        if not self._resuming:
            return 0
        question = pb.AnswerPiece(header=self._header(0, self._answer.checksum))
        return self._link.coordinator.Upload(iter([question]), timeout=CALL_TIMEOUT_S).bytes

    def _pieces(self, offset: int, length: int, check: Check) -> Iterator[pb.AnswerPiece]:
        header: pb.AnswerHeader | None = self._header(offset, self._answer.checksum if offset else None)
        for start, end, raw in pieces.spans(self._answer.bounds, self._raw, offset, length):
            yield pb.AnswerPiece(header=header, data=self._answer.between(start, end), raw=raw)
            header = None
            try:
                check()
            except Exception:  # This is gRPC's thread, where an error would cancel the pieces that are on their way.
                return

    def _header(self, offset: int, checksum: int | None) -> pb.AnswerHeader:
        header = pb.AnswerHeader(offset=offset, size=self._answer.received, checksum=checksum)
        header.task, header.answer, header.identity = self._task.key, self.id, identity.of(self._task)
        return header
