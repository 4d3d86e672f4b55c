"""Downloads and uploads that go on from where they were after a cut, or after a restart of either side.

Whole chunks in one call cost the least time. Pieces in short calls lose the least, and let pings through.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import grpc

from fedrs_client.connection.link import Check, Link
from fedrs_common.wire import chunks, identity, pieces
from fedrs_common.wire.chunks import PayloadError
from fedrs_common.wire.pieces import Index, Transfer
from fedrs_common.wire.spool import Spool, is_whole
from fedrs_proto.v1 import coordinator_pb2 as pb
from fedrs_proto.v1.tensors_pb2 import Chunk, Piece, Stretch

Call = TypeVar("Call", bound=Any)
Request = pb.PartRequest | pb.BackboneRequest

CALL_TIMEOUT_S = 120.0
_TOO_LARGE = "the coordinator sends more than the model can take"


@contextmanager
def cancelling(call: Call) -> Iterator[Call]:
    try:
        yield call
    finally:
        call.cancel()


def receive(fetch: Callable[[Stretch], Iterator[Piece]], spool: Spool[Any]) -> Iterator[Piece]:
    """Add to the spool, call after call, until the server has no more. Each piece is yielded once it is on disk."""
    length = pieces.next_length()
    while True:
        began, moved = time.monotonic(), 0
        with cancelling(fetch(_stretch(spool, length))) as call:
            for piece in call:
                if piece.anew:
                    spool.delete()
                spool.add_bytes(piece.data)
                moved += len(piece.data)
                yield piece
        if moved < length:
            return
        length = pieces.next_length(moved, time.monotonic() - began)


def _stretch(spool: Spool[Any], length: int) -> Stretch:
    return Stretch(offset=spool.received, checksum=spool.checksum, length=length)


def _fetch_pieces(link: Link, request: Request, stretch: Stretch) -> Iterator[Piece]:
    part = request if isinstance(request, pb.PartRequest) else None
    return link.coordinator.FetchPieces(pb.PiecesRequest(part=part, stretch=stretch))


def download(link: Link, method: str, request: Request, spool: Spool[Chunk], limit: int, check: Check) -> None:
    """Finish a download from the coordinator. `method` is the one that sends it in chunks."""
    call: grpc.UnaryStreamMultiCallable[bytes, bytes] = link.channel.unary_stream(f"/fedrs.v1.Coordinator/{method}")

    def in_chunks() -> Iterator[bytes]:
        """They go to disk as they came, without being parsed."""
        request.start = len(spool)
        with cancelling(call(request.SerializeToString())) as stream:
            for chunk in stream:
                yield chunk
                go_on()

    def go_on() -> None:
        check()
        if spool.received > limit:
            raise PayloadError(_TOO_LARGE)

    def attempt() -> None:
        with link.transferring():
            if link.in_pieces(resuming=spool.received > 0):
                for _ in receive(lambda stretch: _fetch_pieces(link, request, stretch), spool):
                    go_on()
            else:
                spool.extend(in_chunks())

    if not is_whole(spool):
        link.persist(attempt, check)
    if not is_whole(spool):
        raise PayloadError("the download ended early")


def left_to_download(link: Link, request: Request, spool: Spool[Chunk], check: Check) -> int:
    """Only the coordinator knows the size of a difference."""
    (reply,) = link.persist(lambda: list(_fetch_pieces(link, request, _stretch(spool, 0))), check)
    return reply.total - (0 if reply.anew else spool.received)


class Upload:
    """The suffix of the answer's file is its id."""

    def __init__(self, link: Link, task: pb.Task, answer: Spool[Chunk], *, is_new: bool) -> None:
        self.id = answer.path.suffix[1:]
        self.size = answer.size
        self._link = link
        self._stub = link.coordinator
        self._offer = pb.Offer(task=task.key, answer=self.id, identity=identity.of(task))
        self._answer = answer
        self._resuming = not is_new

    def left(self, check: Check) -> int:
        """The bytes that the coordinator lacks."""
        arrived = self._link.persist(lambda: self._arrived(self._transfer()), check) if self._resuming else 0
        return self._answer.received - arrived

    def finish(self, check: Check) -> None:
        def attempt() -> None:
            try:
                with self._link.transferring():
                    if self._link.in_pieces(resuming=self._resuming):
                        self._send_pieces(check)
                    else:
                        self._send_chunks()
            finally:
                self._resuming = True

        self._link.persist(attempt, check)

    def _send_chunks(self) -> None:
        def messages(start: int) -> Iterator[pb.AnswerChunk]:
            for place, chunk in enumerate(self._answer.serialised(start)):
                message = pb.AnswerChunk(offer=None if place else self._offer)
                message.chunk.MergeFromString(chunk)
                yield message

        held = self._stub.OfferAnswer(self._offer, timeout=CALL_TIMEOUT_S).chunks if self._resuming else 0
        if held < len(self._answer):
            self._stub.SendAnswer(messages(held))

    def _transfer(self) -> Transfer:
        index = Index.of(self._answer.serialised(), sum(map(chunks.raw_size, self._answer.read())))
        return Transfer(index, self._answer.serialised)

    def _opening(self, transfer: Transfer, offset: int) -> pb.AnswerPiece:
        return pb.AnswerPiece(offer=self._offer, offset=offset, total=transfer.size, checksum=transfer.checksum)

    def _arrived(self, transfer: Transfer) -> int:
        return self._stub.SendPieces(iter([self._opening(transfer, 0)]), timeout=CALL_TIMEOUT_S).bytes

    def _send_pieces(self, check: Check) -> None:
        transfer, length = self._transfer(), pieces.next_length()
        held = self._arrived(transfer) if self._resuming else 0
        while held < transfer.size:
            check()
            began, stretch = time.monotonic(), transfer.pieces(held, length, pieces.piece_size(length))
            messages = (pb.AnswerPiece(data=piece.data, raw=piece.raw) for piece in stretch)
            first = next(messages)
            first.MergeFrom(self._opening(transfer, held))
            before, held = held, self._stub.SendPieces(itertools.chain([first], messages)).bytes
            length = pieces.next_length(min(held - before, length), time.monotonic() - began)
