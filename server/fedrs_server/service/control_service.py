"""The gRPC service that the admin and the data server call."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field

import grpc

from fedrs_common.credentials.kits import Role
from fedrs_common.errors import FedrsError
from fedrs_common.rpc.gate import Context, Rule
from fedrs_common.rpc.protocol_number import PROTOCOL
from fedrs_common.wire.ledger import Entry
from fedrs_proto.v1 import control_pb2 as pb
from fedrs_proto.v1 import control_pb2_grpc
from fedrs_server.service.corrections import Corrections
from fedrs_server.service.status import Observer
from fedrs_server.store.progress import Outcome
from fedrs_server.store.revocations import Revocations

log = logging.getLogger(__name__)

RULES = {
    **dict.fromkeys(("GetStatus", "Stop", "Revoke", "Withdraw", "Rollback"), Rule(Role.ADMIN)),
    "Report": Rule(Role.DATA_SERVER),
}
_CONFIRMATION_S = 5.0


@dataclass(eq=False)
class _DataServer:
    has_news: asyncio.Event = field(default_factory=asyncio.Event)
    up_to_date: asyncio.Event = field(default_factory=asyncio.Event)


class ControlService(control_pb2_grpc.ControlServicer):
    def __init__(
        self, observer: Observer, revocations: Revocations, corrections: Corrections, leave: asyncio.Event
    ) -> None:
        self._observer = observer
        self._plan = observer.plan
        self._stations = observer.stations
        self._traffic = observer.traffic
        self._is_over = observer.is_over
        self._revocations = revocations
        self._corrections = corrections
        self._leave = leave
        self._data_servers: set[_DataServer] = set()
        self._stations.ending.add_done_callback(lambda _: self._tell_data_servers())

    async def GetStatus(self, request: pb.StatusRequest, context: Context) -> pb.Status:
        return self._observer.status()

    async def Stop(self, request: pb.StopRequest, context: Context) -> pb.Status:
        self._stations.stop(Outcome.STOPPED)
        if not request.stay:
            self._leave.set()
        return self._observer.status()

    async def Revoke(self, request: pb.RevokeRequest, context: Context) -> pb.Revocation:
        station = request.station
        if station not in self._revocations.stations:
            try:
                self._revocations.add(station)
            except OSError as error:
                await context.abort(
                    grpc.StatusCode.FAILED_PRECONDITION,
                    f"It cannot save the revocation: {error}. Start it with a --revoked file that it can write.",
                )
            log.warning("Station %d is revoked", station)
            self._stations.expel(station)
            self._tell_data_servers()
        with suppress(TimeoutError):
            async with asyncio.timeout(_CONFIRMATION_S):
                for data_server in list(self._data_servers):
                    await data_server.up_to_date.wait()
        confirmed = all(data_server.up_to_date.is_set() for data_server in self._data_servers)
        too_few = len(self._stations.members) < self._plan.config.fewest_stations and not self._is_over()
        return pb.Revocation(seen=station in self._stations.roster.contacts, confirmed=confirmed, too_few_left=too_few)

    async def Withdraw(self, request: pb.WithdrawRequest, context: Context) -> pb.Withdrawal:
        try:
            return pb.Withdrawal(round=await self._corrections.withdraw(request.station))
        except (FedrsError, OSError) as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))

    async def Rollback(self, request: pb.RollbackRequest, context: Context) -> pb.Restoration:
        try:
            return pb.Restoration(round=await self._corrections.roll_back(request.station))
        except (FedrsError, OSError) as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))

    def _tell_data_servers(self) -> None:
        for data_server in self._data_servers:
            data_server.up_to_date.clear()
            data_server.has_news.set()

    async def Report(
        self, request_iterator: AsyncIterator[pb.TrafficReport], context: Context
    ) -> AsyncIterator[pb.RunNews]:
        peer, revoked, ending = _DataServer(), self._revocations.stations, self._stations.ending

        async def book() -> None:
            async for report in request_iterator:
                totals = (Entry(t.station, t.direction, t.kind, t.sent, t.raw) for t in report.totals)
                self._traffic.report(report.instance, totals)
                if report.revoked == len(revoked):
                    peer.up_to_date.set()

        booking = asyncio.create_task(book())
        self._data_servers.add(peer)
        try:
            yield pb.RunNews(run_id=self._plan.run_id, protocol=PROTOCOL, revoked=revoked)
            while not ending.done():
                await peer.has_news.wait()
                peer.has_news.clear()
                yield pb.RunNews(revoked=revoked)
            yield pb.RunNews(ended=ending.result(), revoked=revoked)
            await booking  # The data server answers with its last report, and then ends its stream.
            self._stations.data_server_dismissed()
        finally:
            self._data_servers.discard(peer)
            peer.up_to_date.set()
            booking.cancel()
