"""The calls by which stations download, upload and decline."""

import asyncio
import functools
import re
from collections.abc import AsyncIterator, Callable

import grpc

from fedrs_common.credentials.kits import Role
from fedrs_common.rpc.channels import MAX_MESSAGE_BYTES
from fedrs_common.rpc.gate import Cargo, Context, Rule, calling_station
from fedrs_common.rpc.serving import within
from fedrs_common.tensors import Tensors
from fedrs_common.wire import chunks, identity, pieces
from fedrs_common.wire.ledger import Direction, Kind
from fedrs_common.wire.spool import Spool, is_whole
from fedrs_proto.v1 import coordinator_pb2 as pb
from fedrs_proto.v1.tensors_pb2 import Chunk, Piece
from fedrs_server.fleet import Absence, Dropped
from fedrs_server.service.downloads import Downloads
from fedrs_server.service.headway import Headway
from fedrs_server.service.open_tasks import OpenTask
from fedrs_server.service.stations import TEXT_LIMIT, Stations
from fedrs_server.service.uploads import Uploads
from fedrs_server.store.model_versions import ModelVersions


def _pieces_down(request: pb.PiecesRequest) -> Cargo:
    return Cargo(Direction.DOWN, Kind.MODEL if request.HasField("part") else Kind.BACKBONE, lambda piece: piece.raw)


RULES = {
    "FetchPart": Rule(Role.STATION, Cargo(Direction.DOWN, Kind.MODEL, chunks.raw_size)),
    "FetchBackbone": Rule(Role.STATION, Cargo(Direction.DOWN, Kind.BACKBONE, chunks.raw_size)),
    "FetchPieces": Rule(Role.STATION, _pieces_down),
    "OfferAnswer": Rule(Role.STATION),
    "SendAnswer": Rule(Role.STATION, Cargo(Direction.UP, Kind.UPDATE, lambda sent: chunks.raw_size(sent.chunk))),
    "SendPieces": Rule(Role.STATION, Cargo(Direction.UP, Kind.UPDATE, lambda piece: piece.raw)),
    "Decline": Rule(Role.STATION),
}
_TOO_LARGE = "it is larger than any valid answer"
_NOT_CHUNKS = "its bytes are not those of an answer's chunks"
# Each costs memory. An honest chunk stands for far more of the size limit than this.
_BYTES_FOR_A_CHUNK = 1024
_QUIET_S = 1.0


class TransferService:
    def __init__(self, stations: Stations, versions: ModelVersions, frozen: Tensors, uploads: Uploads) -> None:
        self._stations = stations
        self._versions = versions
        self._frozen = frozen
        self._uploads = uploads
        self._downloads = Downloads()
        self._headway = Headway(stations)
        self._sending: dict[int, asyncio.Event] = {}
        """Set when the station's latest call of SendPieces has ended."""

    async def _part(self, request: pb.PartRequest, context: Context) -> list[Chunk]:
        fetch = functools.partial(self._versions.fetch, request.part, request.held)
        encoded = await asyncio.to_thread(fetch) if request.held else fetch()  # A difference takes work.
        if encoded is None:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "that version has been replaced")
        return encoded

    @functools.cached_property
    def _backbone(self) -> asyncio.Task[list[Chunk]]:
        """Encoded only if some station turns out to need it."""
        return asyncio.create_task(asyncio.to_thread(chunks.encode, self._frozen, compress=True))

    async def FetchPart(self, request: pb.PartRequest, context: Context) -> AsyncIterator[Chunk]:
        station = calling_station(context)
        for chunk in (await self._part(request, context))[request.start :]:
            yield chunk
            self._headway.reached(station, (request.part.name, request.part.version, "chunks"), chunk.index + 1)

    async def FetchBackbone(self, request: pb.BackboneRequest, context: Context) -> AsyncIterator[Chunk]:
        station = calling_station(context)
        for chunk in (await asyncio.shield(self._backbone))[request.start :]:
            yield chunk
            self._headway.reached(station, "backbone", chunk.index + 1)

    async def FetchPieces(self, request: pb.PiecesRequest, context: Context) -> AsyncIterator[Piece]:
        station, stretch = calling_station(context), request.stretch
        wanted = self._part(request.part, context) if request.HasField("part") else asyncio.shield(self._backbone)
        transfer = await asyncio.to_thread(self._downloads.transfer, await wanted)
        goes_on = transfer.begins_with(stretch.offset, stretch.checksum)
        position = stretch.offset if goes_on else 0
        yield Piece(total=transfer.size, anew=not goes_on)
        for piece in transfer.pieces(position, stretch.length, pieces.piece_size(stretch.length)):
            yield piece
            position += len(piece.data)
            self._headway.reached(station, transfer.checksum, position)

    async def OfferAnswer(self, request: pb.Offer, context: Context) -> pb.Receipt:
        station = calling_station(context)
        _, spool = await self._upload(station, request, context)
        if is_whole(spool):
            self._stations.answered(station, spool)
        return pb.Receipt(chunks=len(spool))

    async def SendAnswer(self, request_iterator: AsyncIterator[pb.AnswerChunk], context: Context) -> pb.Receipt:
        station, offer, upload, held = calling_station(context), None, None, 0
        async for message in request_iterator:
            offer, chunk = offer or message.offer, message.chunk
            if upload is None or not self._goes_on(station, *upload):
                upload = await self._upload(station, offer, context)
            row, spool = upload
            if chunk.index > len(spool):
                await context.abort(grpc.StatusCode.ABORTED, f"chunk {len(spool)} is the next one needed")
            if chunk.index == len(spool) and row.awaited:
                await self._add_chunk(station, row, spool, chunk, context)
            if row.awaited and chunk.index + 1 == len(spool) >= chunk.total:
                self._stations.answered(station, spool)
            held = len(spool)
        return pb.Receipt(chunks=held)

    def _goes_on(self, station: int, row: OpenTask, spool: Spool[Chunk]) -> bool:
        """Whether `_upload` would find the same again, which is quicker to tell than to do."""
        is_open = self._stations.tasks.find(station, row.task.key) is row
        return is_open and row.awaited and self._uploads.holds(station, row.task, spool)

    async def _add_chunk(
        self, station: int, row: OpenTask, spool: Spool[Chunk], chunk: Chunk, context: Context
    ) -> None:
        data = chunk.SerializeToString()
        if not chunk.slices or spool.size + len(data) > row.size_limit:
            await self._refuse(station, row, spool, _TOO_LARGE if chunk.slices else "it has an empty chunk", context)
        await self._write(station, spool, lambda: spool.extend([data]), context)

    async def SendPieces(self, request_iterator: AsyncIterator[pb.AnswerPiece], context: Context) -> pb.Receipt:
        station, first = calling_station(context), await anext(request_iterator, pb.AnswerPiece())
        await self._let_earlier_call_end(station, first.offer, context)
        row, spool = await self._upload(station, first.offer, context)
        if row.answer is not None:
            return pb.Receipt(bytes=first.total)
        if first.total > row.size_limit:
            await self._refuse(station, row, spool, _TOO_LARGE, context)
        ended = self._sending[station] = asyncio.Event()
        try:
            await self._take_pieces(station, row, spool, first, request_iterator, context)
        finally:
            ended.set()
        if spool.received >= first.total:
            await self._conclude(station, row, spool, first, context)
        return pb.Receipt(bytes=spool.received)

    async def _let_earlier_call_end(self, station: int, offer: pb.Offer, context: Context) -> None:
        """What a killed station had handed to its link still arrives, and its next life would send that again."""
        ended, held = self._sending.get(station), -1
        while ended is not None and not ended.is_set():
            _, spool = await self._upload(station, offer, context)
            if spool.received == held:
                return
            held = spool.received
            await within(_QUIET_S, ended)

    async def _take_pieces(
        self,
        station: int,
        row: OpenTask,
        spool: Spool[Chunk],
        first: pb.AnswerPiece,
        rest: AsyncIterator[pb.AnswerPiece],
        context: Context,
    ) -> None:
        """It goes on after the attempt has closed: the bytes are on their way, and the next attempt needs them."""
        position, piece = first.offset, first
        while position <= spool.received:
            if position + len(piece.data) > first.total:
                await self._refuse(station, row, spool, "it is larger than it says", context)
            await self._add_bytes(station, row, spool, piece.data[spool.received - position :], context)
            position += len(piece.data)
            if spool.received >= first.total or (following := await anext(rest, None)) is None:
                return
            if station in self._stations.revoked or not self._uploads.holds(station, row.task, spool):
                await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "that task is not open")
            piece = following

    async def _add_bytes(self, station: int, row: OpenTask, spool: Spool[Chunk], data: bytes, context: Context) -> None:
        if data:
            await self._write(station, spool, lambda: spool.add_bytes(data), context)
        if spool.unfinished > MAX_MESSAGE_BYTES or len(spool) > 1 + row.size_limit // _BYTES_FOR_A_CHUNK:
            await self._refuse(station, row, spool, _NOT_CHUNKS, context)

    async def _conclude(
        self, station: int, row: OpenTask, spool: Spool[Chunk], said: pb.AnswerPiece, context: Context
    ) -> None:
        if (spool.received, spool.checksum) != (said.total, said.checksum):
            spool.delete()  # A loss of power may have damaged it. The receipt has it sent again.
        elif spool.unfinished or not is_whole(spool):
            await self._refuse(station, row, spool, _NOT_CHUNKS, context)
        elif self._awaited(station, identity.of(row.task)):
            self._stations.answered(station, spool)

    def _awaited(self, station: int, asked: str) -> pb.Task | None:
        """The station's open task, if it has that identity."""
        task = self._stations.tasks.awaited(station)
        return task if task is not None and identity.of(task) == asked else None

    async def _write(self, station: int, spool: Spool[Chunk], write: Callable[[], None], context: Context) -> None:
        try:
            write()
        except OSError as error:
            self._stations.interrupt(OSError(error.errno, error.strerror, str(spool.path)))
            await context.abort(grpc.StatusCode.UNAVAILABLE, "the coordinator cannot write to its disk")
        self._headway.reached(station, "answer", spool.received)

    async def _refuse(self, station: int, row: OpenTask, spool: Spool[Chunk], problem: str, context: Context) -> None:
        if self._awaited(station, identity.of(row.task)):
            spool.delete()
            self._stations.will_not_answer(station, Absence(Dropped.REFUSED, problem))
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, problem)

    async def _upload(self, station: int, offer: pb.Offer, context: Context) -> tuple[OpenTask, Spool[Chunk]]:
        same = self._awaited(station, offer.identity)
        row = await self._open_task(station, offer.task if same is None else same.key, context)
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
