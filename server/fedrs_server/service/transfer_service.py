"""The calls by which stations download, upload and decline."""

import asyncio
import functools
import re
from collections.abc import AsyncIterator

import grpc

from fedrs_common.credentials.kits import Role
from fedrs_common.rpc.gate import Cargo, Context, Rule, calling_station
from fedrs_common.tensors import Tensors
from fedrs_common.wire import chunks
from fedrs_common.wire.ledger import Direction, Kind
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1 import coordinator_pb2 as pb
from fedrs_proto.v1.tensors_pb2 import Chunk
from fedrs_server.fleet import Absence, Dropped
from fedrs_server.service.open_tasks import OpenTask
from fedrs_server.service.stations import TEXT_LIMIT, Stations
from fedrs_server.service.uploads import Uploads
from fedrs_server.store.model_versions import ModelVersions

RULES = {
    "FetchPart": Rule(Role.STATION, Cargo(Direction.DOWN, Kind.MODEL, chunks.raw_size)),
    "FetchBackbone": Rule(Role.STATION, Cargo(Direction.DOWN, Kind.BACKBONE, chunks.raw_size)),
    "OfferAnswer": Rule(Role.STATION),
    "SendAnswer": Rule(Role.STATION, Cargo(Direction.UP, Kind.UPDATE, lambda sent: chunks.raw_size(sent.chunk))),
    "Decline": Rule(Role.STATION),
}


class TransferService:
    def __init__(self, stations: Stations, versions: ModelVersions, frozen: Tensors, uploads: Uploads) -> None:
        self._stations = stations
        self._versions = versions
        self._frozen = frozen
        self._uploads = uploads

    async def FetchPart(self, request: pb.PartRequest, context: Context) -> AsyncIterator[Chunk]:
        fetch = functools.partial(self._versions.fetch, request.part, request.held)
        encoded = await asyncio.to_thread(fetch) if request.held else fetch()  # A difference takes work.
        if encoded is None:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "that version has been replaced")
        for chunk in encoded[request.start :]:
            yield chunk

    @functools.cached_property
    def _backbone(self) -> asyncio.Task[list[Chunk]]:
        """Encoded only if some station turns out to need it."""
        return asyncio.create_task(asyncio.to_thread(chunks.encode, self._frozen, compress=True))

    async def FetchBackbone(self, request: pb.BackboneRequest, context: Context) -> AsyncIterator[Chunk]:
        for chunk in (await asyncio.shield(self._backbone))[request.start :]:
            yield chunk

    async def OfferAnswer(self, request: pb.Offer, context: Context) -> pb.Receipt:
        station = calling_station(context)
        _, spool = await self._upload(station, request, context)
        self._accept_if_whole(station, spool, spool.last())
        return pb.Receipt(chunks=len(spool))

    async def SendAnswer(self, request_iterator: AsyncIterator[pb.AnswerChunk], context: Context) -> pb.Receipt:
        station, offer, held = calling_station(context), None, 0
        async for message in request_iterator:
            offer, chunk = offer or message.offer, message.chunk
            row, spool = await self._upload(station, offer, context)
            if chunk.index > len(spool):
                await context.abort(grpc.StatusCode.ABORTED, f"chunk {len(spool)} is the next one needed")
            if chunk.index == len(spool) and row.awaited:
                await self._append(station, row, spool, chunk, context)
            held = len(spool)
        return pb.Receipt(chunks=held)

    async def _append(self, station: int, row: OpenTask, spool: Spool[Chunk], chunk: Chunk, context: Context) -> None:
        data = chunk.SerializeToString()
        if not chunk.slices or spool.size + len(data) > row.size_limit:
            problem = "it is larger than any valid answer" if chunk.slices else "it has an empty chunk"
            self._stations.will_not_answer(station, Absence(Dropped.REFUSED, problem))
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, problem)
        try:
            spool.extend([data])
        except OSError as error:
            self._stations.interrupt(OSError(error.errno, error.strerror, str(spool.path)))
            await context.abort(grpc.StatusCode.UNAVAILABLE, "the coordinator cannot write to its disk")
        self._accept_if_whole(station, spool, chunk)

    def _accept_if_whole(self, station: int, spool: Spool[Chunk], last: Chunk | None) -> None:
        if last is not None and len(spool) >= last.total:
            self._stations.answered(station, spool)

    async def _upload(self, station: int, offer: pb.Offer, context: Context) -> tuple[OpenTask, Spool[Chunk]]:
        row = await self._open_task(station, offer.task, context)
        if row.answer is not None:
            return row, row.answer
        if not re.fullmatch("[0-9a-f]{1,64}", offer.answer):
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the answer's id must be hexadecimal")
        return row, self._uploads.spool(station, row.task, offer.answer)

    async def _open_task(self, station: int, key: str, context: Context) -> OpenTask:
        row = self._stations.tasks.find(station, key)
        if row is None:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "that task is not open")
        return row

    async def Decline(self, request: pb.Refusal, context: Context) -> pb.Receipt:
        station = calling_station(context)
        await self._open_task(station, request.task, context)
        self._stations.will_not_answer(station, Absence.declined(request.reason, request.detail[:TEXT_LIMIT]))
        return pb.Receipt()

    def FetchPieces(self, request: pb.PiecesRequest, context: Context) -> AsyncIterator[pb.Piece]:
        raise NotImplementedError

    async def SendPieces(self, request_iterator: AsyncIterator[pb.AnswerPiece], context: Context) -> pb.Receipt:
        raise NotImplementedError
