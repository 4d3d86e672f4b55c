"""The gRPC service that gives a station its share, and nothing else."""

import asyncio
import json
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from itertools import islice

import grpc
from zlib_ng import zlib_ng

from fedrs_common.config import Config
from fedrs_common.credentials.kits import Role
from fedrs_common.errors import InputError
from fedrs_common.imagery import patches, shares
from fedrs_common.rpc.gate import Context, Rule, calling_station
from fedrs_common.rpc.protocol_number import PROTOCOL
from fedrs_common.wire import pieces
from fedrs_common.wire.ledger import Kind
from fedrs_data_server.dealer import Deal, Dealer
from fedrs_proto.v1 import data_pb2 as pb
from fedrs_proto.v1 import data_pb2_grpc
from fedrs_proto.v1.tensors_pb2 import ByteRange, Piece

log = logging.getLogger(__name__)

RULES = {
    "DescribeShare": Rule(Role.STATION),
    "DownloadScenes": Rule(Role.STATION, down=lambda _: Kind.PATCHES),
}
# Small scenes share a message, up to about one TLS record. A cut loses the message that it falls in.
_JOINED_PIECES, _JOINED_BYTES = 16, 16 * 1024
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
            coarse_labels=deal.shares[station].coarse_labels(self._config),
            settings=json.dumps(shares.deal_settings(self._config)),
            protocol=PROTOCOL,
        )

    async def DownloadScenes(self, request: pb.ScenesRequest, context: Context) -> AsyncIterator[Piece]:
        stream = _pieces(await self._scenes(request, context), request.wanted)
        size = min(pieces.piece_size(request.wanted.length), _JOINED_BYTES)
        try:
            while (piece := await asyncio.to_thread(_joined, stream, size)).data:
                yield piece
        except InputError as error:
            log.error("%s", error)
            await context.abort(grpc.StatusCode.DATA_LOSS, str(error))

    async def _scenes(self, request: pb.ScenesRequest, context: Context) -> Iterator[pb.Scene]:
        station, deal = await self._station(context), await self._deal(context)
        if request.fingerprint != deal.fingerprints[station]:
            await context.abort(grpc.StatusCode.ABORTED, "the share has changed")
        share, only = deal.shares[station], set(request.only)
        places = [place for place in range(request.start, len(share)) if not only or place in only]
        level = logging.INFO if request.wanted.length >= pieces.LONGEST_CALL else logging.DEBUG  # Short calls are many.
        log.log(level, "Sending %d scenes to station %d, from scene %d", len(places), station, request.start)
        return patches.SceneCodec.of(self._config).scenes(share, self._config.classes, places)


def _pieces(scenes: Iterator[pb.Scene], wanted: ByteRange) -> Iterator[Piece]:
    """Encode only as many scenes as the range takes."""
    offset, left = wanted.offset, wanted.length
    while left and (scene := next(scenes, None)) is not None:
        record = pieces.framed(scene.SerializeToString())
        if offset and (offset >= len(record) or zlib_ng.crc32(record[:offset]) != wanted.checksum):
            offset = 0
            yield Piece(anew=True)
        for start, end, raw in pieces.spans([0, len(record)], patches.raw_size(scene), offset, left):
            left -= end - start
            yield Piece(data=record[start:end], raw=raw)
        offset = 0


def _joined(stream: Iterator[Piece], size: int) -> Piece:
    """Join the next few pieces into one of about that size. It has no data once the stream has ended."""
    joined = Piece()
    for piece in islice(stream, _JOINED_PIECES):
        joined = Piece(data=joined.data + piece.data, raw=joined.raw + piece.raw, anew=joined.anew or piece.anew)
        if len(joined.data) >= size:
            break
    return joined
