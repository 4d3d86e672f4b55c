"""The gRPC service that gives a station its share, and nothing else."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from itertools import islice

import grpc

from fedrs_common.config import Config
from fedrs_common.errors import InputError
from fedrs_common.imagery import patches, shares
from fedrs_common.imagery.partition import Share
from fedrs_common.kits import Role
from fedrs_common.wire.gate import Cargo, Context, Rule, calling_station
from fedrs_common.wire.ledger import Direction, Kind
from fedrs_proto.v1 import data_pb2 as pb
from fedrs_proto.v1 import data_pb2_grpc

log = logging.getLogger(__name__)

RULES = {
    "DescribeShare": Rule(Role.STATION),
    "StreamScenes": Rule(Role.STATION, Cargo(Direction.DOWN, Kind.PATCHES, patches.raw_size)),
}
_SCENES_AT_A_TIME = 16


class ShareService(data_pb2_grpc.DataServerServicer):
    def __init__(self, config: Config, dealt: Sequence[Share], admits: Callable[[int], Awaitable[bool]]) -> None:
        self._admits = admits
        self._config = config
        self._dealt = dealt
        self._fingerprints = [shares.fingerprint(share, config) for share in dealt]

    async def _station(self, context: Context) -> int:
        station = calling_station(context)
        if not await self._admits(station):
            await context.abort(grpc.StatusCode.UNAVAILABLE, "it has to ask the coordinator who is revoked")
        if station >= len(self._dealt):
            await context.abort(
                grpc.StatusCode.PERMISSION_DENIED,
                f"the images are dealt to stations 0 to {len(self._dealt) - 1}. "
                f"Give station {station} its own with --data.",
            )
        return station

    async def DescribeShare(self, request: pb.ShareRequest, context: Context) -> pb.Share:
        station = await self._station(context)
        share = self._dealt[station]
        return pb.Share(
            fingerprint=self._fingerprints[station],
            scenes=len(share.train) + len(share.held_out),
            settings=json.dumps(shares.deal_settings(self._config)),
        )

    async def StreamScenes(self, request: pb.ScenesRequest, context: Context) -> AsyncIterator[pb.Scene]:
        station = await self._station(context)
        if request.fingerprint != self._fingerprints[station]:
            await context.abort(grpc.StatusCode.ABORTED, "the share has changed")
        log.info("Sending station %d its share, from scene %d", station, request.start)
        scenes = patches.Masking.of(self._config).scenes(self._dealt[station], self._config.classes, request.start)
        try:
            while batch := await asyncio.to_thread(lambda: list(islice(scenes, _SCENES_AT_A_TIME))):
                for scene in batch:
                    yield scene
        except InputError as error:
            log.error("%s", error)
            await context.abort(grpc.StatusCode.DATA_LOSS, str(error))
