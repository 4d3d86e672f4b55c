"""The gRPC service that stations call."""

import asyncio
import functools
import logging
import re
import time
from collections.abc import AsyncIterator
from pathlib import Path

import grpc

from fedrs_common.credentials.kits import Role, expiry_warning
from fedrs_common.rpc.gate import Cargo, Context, Rule, calling_station, kit_expiry
from fedrs_common.wire import chunks
from fedrs_common.wire.ledger import Direction, Kind
from fedrs_common.wire.spool import SecretSpool, Spool
from fedrs_proto.v1 import coordinator_pb2 as pb
from fedrs_proto.v1 import coordinator_pb2_grpc
from fedrs_proto.v1.tensors_pb2 import Chunk
from fedrs_server.fleet import Absence, Dropped
from fedrs_server.rounds.engine import Engine
from fedrs_server.service.grpc_fleet import Outbox, Switchboard
from fedrs_server.service.presence import Request, Seat

log = logging.getLogger(__name__)

RULES = {
    "Attend": Rule(Role.STATION),
    "FetchPart": Rule(Role.STATION, Cargo(Direction.DOWN, Kind.MODEL, chunks.raw_size)),
    "FetchBackbone": Rule(Role.STATION, Cargo(Direction.DOWN, Kind.BACKBONE, chunks.raw_size)),
    "OfferAnswer": Rule(Role.STATION),
    "SendAnswer": Rule(Role.STATION, Cargo(Direction.UP, Kind.UPDATE, lambda sent: chunks.raw_size(sent.chunk))),
    "Decline": Rule(Role.STATION),
}
_TEXT_LIMIT = 300
_NAME_LIMIT = 60


class StationService(coordinator_pb2_grpc.CoordinatorServicer):
    def __init__(self, engine: Engine, board: Switchboard, spool_folder: Path) -> None:
        self._engine = engine
        self._board = board
        self._spool_folder = spool_folder
        self._welcome = pb.Instruction(welcome=pb.Welcome(plan=engine.stage.plan.to_json()))
        self._uploads: dict[int, tuple[str, Spool[Chunk]]] = {}

    async def Attend(
        self, request_iterator: AsyncIterator[pb.Presence], context: Context
    ) -> AsyncIterator[pb.Instruction]:
        station = calling_station(context)
        first = await anext(request_iterator, pb.Presence())
        release, lacks = self._engine.stage.plan.needs
        if (first.hello.release or 1) < release:
            advice = f"station {station}'s release of fedrs lacks {lacks}. Upgrade fedrs on that station."
            log.warning("Turning a station away: %s", advice)
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, advice)
        connection = self._board.connect(station, first.hello.instance)
        if connection is None:
            patience = (("patience-s", str(self._board.roster.patience)),)
            await context.abort(
                grpc.StatusCode.ALREADY_EXISTS, f"another process is online as station {station}.", patience
            )
        (seat, outbox), expires = connection, kit_expiry(context)
        seat.name, seat.kit_expires = first.hello.name[:_NAME_LIMIT], int(expires.timestamp())
        if warning := expiry_warning(f"station {station}", expires):
            log.warning("%s", warning)
        listener = asyncio.create_task(self._listen(station, seat, outbox, request_iterator))
        try:
            yield self._welcome
            while (instruction := await outbox.get()) is not None:
                yield instruction
            if listener.done() and (complaint := listener.result()):
                await context.abort(grpc.StatusCode.PERMISSION_DENIED, complaint)
        finally:
            listener.cancel()
            self._board.disconnect(station, seat, outbox)

    async def _listen(self, station: int, seat: Seat, outbox: Outbox, messages: AsyncIterator[pb.Presence]) -> str:
        """Return why the station is turned away, if it is."""
        plan = self._engine.stage.plan
        try:
            async for message in messages:
                seat.heard = time.monotonic()
                seat.activity = message.activity[:_TEXT_LIMIT] or seat.activity
                seat.dismissed |= message.dismissed
                if message.readiness.run_id == plan.run_id:
                    if message.readiness.backbone_sha256 != plan.backbone_sha256:
                        return "its frozen weights are not those of this run."
                    self._board.ready(station, seat, message.readiness)
            return ""
        finally:
            outbox.put_nowait(None)

    async def FetchPart(self, request: pb.PartRequest, context: Context) -> AsyncIterator[Chunk]:
        fetch = functools.partial(self._engine.shelf.fetch, request.part, request.held)
        encoded = await asyncio.to_thread(fetch) if request.held else fetch()  # A difference takes work.
        if encoded is None:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "that version has been replaced")
        for chunk in encoded[request.start :]:
            yield chunk

    @functools.cached_property
    def _backbone(self) -> asyncio.Task[list[Chunk]]:
        """Encoded only if some station turns out to need it."""
        return asyncio.create_task(asyncio.to_thread(chunks.encode, self._engine.stage.frozen, compress=True))

    async def FetchBackbone(self, request: pb.BackboneRequest, context: Context) -> AsyncIterator[Chunk]:
        for chunk in (await asyncio.shield(self._backbone))[request.start :]:
            yield chunk

    async def OfferAnswer(self, request: pb.Offer, context: Context) -> pb.Receipt:
        station = calling_station(context)
        spool = await self._upload(station, request, context)
        self._accept_if_whole(station, spool, spool.last())
        return pb.Receipt(chunks=len(spool))

    async def SendAnswer(self, request_iterator: AsyncIterator[pb.AnswerChunk], context: Context) -> pb.Receipt:
        station, offer, held = calling_station(context), None, 0
        async for message in request_iterator:
            offer, chunk = offer or message.offer, message.chunk
            spool = await self._upload(station, offer, context)
            if chunk.index > len(spool):
                await context.abort(grpc.StatusCode.ABORTED, f"chunk {len(spool)} is the next one needed")
            if chunk.index == len(spool):
                await self._append(station, offer.task, spool, chunk, context)
            held = len(spool)
        return pb.Receipt(chunks=held)

    async def _append(self, station: int, key: str, spool: Spool[Chunk], chunk: Chunk, context: Context) -> None:
        request = await self._open_request(station, key, context)
        if not request.awaits(station):
            return
        data = chunk.SerializeToString()
        if not chunk.slices or spool.size + len(data) > request.size_limit:
            problem = "it is larger than any valid answer" if chunk.slices else "it has an empty chunk"
            self._give_up(request, station, Absence(Dropped.REFUSED, problem))
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, problem)
        try:
            spool.extend([data])
        except OSError as error:
            self._board.interrupt(OSError(error.errno, error.strerror, str(spool.path)))
            await context.abort(grpc.StatusCode.UNAVAILABLE, "the coordinator cannot write to its disk")
        self._accept_if_whole(station, spool, chunk)

    def _accept_if_whole(self, station: int, spool: Spool[Chunk], last: Chunk | None) -> None:
        request = self._board.request
        if request and request.awaits(station) and not request.full and last is not None and len(spool) >= last.total:
            request.answers.arrived[station] = spool
            self._board.wake()

    async def _upload(self, station: int, offer: pb.Offer, context: Context) -> Spool[Chunk]:
        """Find the spool of an answer. A station has one for each phase, which bounds the disk that it can fill."""
        request = await self._open_request(station, offer.task, context)
        if station in request.answers.arrived:
            return request.answers.arrived[station]
        if not re.fullmatch("[0-9a-f]{1,64}", offer.answer):
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the answer's id must be hexadecimal")
        path = self._spool_folder / f"{station}.{offer.task}.{offer.answer}"
        name, spool = self._uploads.get(station, ("", None))
        if spool is not None and name == path.name and spool.path.exists():
            return spool
        if self._engine.stage.config.private:
            if spool is not None:
                spool.delete()
            spool = SecretSpool(path, Chunk)
        else:
            for other in set(self._spool_folder.glob(f"{station}.{offer.task.partition('-')[0]}-*")) - {path}:
                other.unlink()
            spool = Spool(path, Chunk)
        self._uploads[station] = path.name, spool
        return spool

    async def _open_request(self, station: int, key: str, context: Context) -> Request:
        request = self._board.request
        task = request.tasks.get(station) if request else None
        if request is None or task is None or task.key != key or station in request.answers.absent:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "that task is not open")
        return request

    async def Decline(self, request: pb.Refusal, context: Context) -> pb.Receipt:
        absence = Absence.declined(request.reason, request.detail[:_TEXT_LIMIT])
        station = calling_station(context)
        self._give_up(await self._open_request(station, request.task, context), station, absence)
        return pb.Receipt()

    def _give_up(self, request: Request, station: int, absence: Absence) -> None:
        if request.awaits(station):
            request.answers.absent[station] = absence
            if absence.reason == Dropped.BUDGET:
                seat = self._board.roster.seats[station]
                seat.readiness, seat.activity = None, "sitting out, to stay within its byte budget"
            self._board.wake()
