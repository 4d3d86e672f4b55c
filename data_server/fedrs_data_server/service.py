"""The gRPC service that gives a station its share, and nothing else."""

import asyncio
import json
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from itertools import islice

import grpc

from fedrs_common.config import Config
from fedrs_common.credentials.kits import Role
from fedrs_common.errors import InputError
from fedrs_common.imagery import patches, shares
from fedrs_common.rpc.gate import Cargo, Context, Rule, calling_station
from fedrs_common.rpc.protocol_number import PROTOCOL
from fedrs_common.wire import pieces
from fedrs_common.wire.ledger import Direction, Kind
from fedrs_data_server.dealer import Deal, Dealer
from fedrs_proto.v1 import data_pb2 as pb
from fedrs_proto.v1 import data_pb2_grpc
from fedrs_proto.v1.tensors_pb2 import Piece

log = logging.getLogger(__name__)

RULES = {
    "DescribeShare": Rule(Role.STATION),
    "StreamScenes": Rule(Role.STATION, Cargo(Direction.DOWN, Kind.PATCHES, patches.raw_size)),
    "FetchScenePieces": Rule(Role.STATION, Cargo(Direction.DOWN, Kind.PATCHES, lambda piece: piece.raw)),
}
_SCENES_AT_A_TIME = 16
_WAIT_FOR_DEAL_S = 60.0


class ShareService(data_pb2_grpc.DataServerServicer):
    def __init__(self, config: Config, dealer: Dealer, admits: Callable[[int], Awaitable[bool]]) -> None:
        self._admits = admits
        self._config = config
        self._dealer = dealer

    async def _station(self, context: Context) -> int:
        station = calling_station(context)
        if not await self._admits(station):
            await context.abort(grpc.StatusCode.UNAVAILABLE, "it has to ask the coordinator who is revoked")
        if station >= self._config.stations.count:
            await context.abort(
                grpc.StatusCode.PERMISSION_DENIED,
                f"the images are dealt to stations 0 to {self._config.stations.count - 1}. "
                f"Give station {station} its own with --data.",
            )
        return station

    async def _deal(self, context: Context) -> Deal:
        """The answer comes well before the call's deadline, so that a station can tell a busy server from none."""
        deal = await self._dealer.deal(min(_WAIT_FOR_DEAL_S, (context.time_remaining() or math.inf) / 2))
        if deal is None:
            await context.abort(grpc.StatusCode.ABORTED, "it is still dealing the images")
        return deal

    async def DescribeShare(self, request: pb.ShareRequest, context: Context) -> pb.Share:
        station, deal = await self._station(context), await self._deal(context)
        return pb.Share(
            fingerprint=deal.fingerprints[station],
            scenes=len(deal.shares[station]),
            settings=json.dumps(shares.deal_settings(self._config)),
            protocol=PROTOCOL,
        )

    async def StreamScenes(self, request: pb.ScenesRequest, context: Context) -> AsyncIterator[pb.Scene]:
        scenes = await self._scenes(request, context, logging.INFO)
        while batch := await _next_of(scenes, _SCENES_AT_A_TIME, context):
            for scene in batch:
                yield scene

    async def FetchScenePieces(self, request: pb.ScenesRequest, context: Context) -> AsyncIterator[Piece]:
        scenes, stretch = await self._scenes(request, context, logging.DEBUG), request.stretch
        offset, left, size = stretch.offset, stretch.length, pieces.piece_size(stretch.length)
        while left and (batch := await _next_of(scenes, 1, context)):
            transfer = pieces.Transfer.of_one(batch[0].SerializeToString(), patches.raw_size(batch[0]))
            if offset and not transfer.begins_with(offset, stretch.checksum):
                offset = 0
                yield Piece(anew=True)
            for piece in transfer.pieces(offset, left, size):
                left -= len(piece.data)
                yield piece
            offset = 0

    async def _scenes(self, request: pb.ScenesRequest, context: Context, log_level: int) -> Iterator[pb.Scene]:
        station, deal = await self._station(context), await self._deal(context)
        if request.fingerprint != deal.fingerprints[station]:
            await context.abort(grpc.StatusCode.ABORTED, "the share has changed")
        share, only = deal.shares[station], set(request.only)
        places = [place for place in range(request.start, len(share)) if not only or place in only]
        log.log(log_level, "Sending %d scenes to station %d, from scene %d", len(places), station, request.start)
        return patches.SceneCodec.of(self._config).scenes(share, self._config.classes, places)


async def _next_of(scenes: Iterator[pb.Scene], count: int, context: Context) -> list[pb.Scene]:
    try:
        return await asyncio.to_thread(lambda: list(islice(scenes, count)))
    except InputError as error:
        log.error("%s", error)
        await context.abort(grpc.StatusCode.DATA_LOSS, str(error))
