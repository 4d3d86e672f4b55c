"""Downloads and uploads that go on from the last chunk after a cut, or after a restart of either side."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import grpc

from fedrs_client.connection.link import Check, Link
from fedrs_common.wire.chunks import PayloadError, Record
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1 import coordinator_pb2 as pb
from fedrs_proto.v1.coordinator_pb2_grpc import CoordinatorStub
from fedrs_proto.v1.tensors_pb2 import Chunk

Call = TypeVar("Call", bound=Any)

CALL_TIMEOUT_S = 120.0
_CHUNK_FIELD = bytes([pb.AnswerChunk.CHUNK_FIELD_NUMBER << 3 | 2])


@contextmanager
def _cancelling(call: Call) -> Iterator[Call]:
    try:
        yield call
    finally:
        call.cancel()


def receive(stream: Iterator[Record | bytes], spool: Spool[Record], each: Callable[[], None]) -> None:
    """Spool a stream. `each` runs before every message is kept, and may raise."""

    def checked() -> Iterator[Record | bytes]:
        for record in stream:
            each()
            yield record

    with _cancelling(stream):
        spool.extend(checked())


def is_whole(spool: Spool[Chunk]) -> bool:
    last = spool.last()
    return last is not None and len(spool) >= last.total


def download(
    link: Link, method: str, request: pb.PartRequest | pb.BackboneRequest, spool: Spool[Chunk], limit: int, check: Check
) -> None:
    """Finish a download from a method of the coordinator. Chunks go to disk as they came, without being parsed."""
    call: grpc.UnaryStreamMultiCallable[bytes, bytes] = link.channel.unary_stream(f"/fedrs.v1.Coordinator/{method}")

    def attempt() -> None:
        request.start = len(spool)
        receive(call(request.SerializeToString()), spool, each)

    def each() -> None:
        check()
        if spool.size > limit:
            raise PayloadError("the coordinator sends more than the model can take")

    if not is_whole(spool):
        link.persist(attempt, check)
    if not is_whole(spool):
        raise PayloadError("the download ended early")


def upload(link: Link, task: pb.Task, answer: Spool[Chunk], is_new: bool, check: Check) -> None:
    """The suffix of the answer's file is its id."""
    offer, tries = pb.Offer(task=task.key, answer=answer.path.suffix[1:]), itertools.count(0 if is_new else 1)
    send: grpc.StreamUnaryMultiCallable[bytes, bytes] = link.channel.stream_unary("/fedrs.v1.Coordinator/SendAnswer")

    def messages(start: int) -> Iterator[bytes]:
        """Serialised messages that are joined are merged, so a stored chunk is sent without being parsed."""
        first = pb.AnswerChunk(offer=offer).SerializeToString()
        for chunk in answer.serialised(start):
            yield b"".join([first, _CHUNK_FIELD, _varint(len(chunk)), chunk])
            first = b""

    def attempt() -> None:
        held = CoordinatorStub(link.channel).OfferAnswer(offer, timeout=CALL_TIMEOUT_S).chunks if next(tries) else 0
        if held < len(answer):
            send(messages(held))

    link.persist(attempt, check)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
