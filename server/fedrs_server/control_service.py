"""The gRPC service that the admin and the data server call."""

import asyncio
import time
from collections.abc import AsyncIterator

from fedrs_common.kits import Role
from fedrs_common.wire import ledger
from fedrs_common.wire.gate import Context, Rule
from fedrs_common.wire.ledger import Entry
from fedrs_proto.v1 import control_pb2 as pb
from fedrs_proto.v1 import control_pb2_grpc
from fedrs_server.engine import Engine
from fedrs_server.switchboard import Switchboard

RULES = {"GetStatus": Rule(Role.ADMIN), "Stop": Rule(Role.ADMIN), "Report": Rule(Role.DATA_SERVER)}


class ControlService(control_pb2_grpc.ControlServicer):
    def __init__(self, engine: Engine, board: Switchboard, leave: asyncio.Event) -> None:
        self._engine = engine
        self._board = board
        self._leave = leave

    async def GetStatus(self, request: pb.StatusRequest, context: Context) -> pb.Status:
        return self.status()

    async def Stop(self, request: pb.StopRequest, context: Context) -> pb.Status:
        self._board.stop("stopped")
        self._leave.set()
        return self.status()

    def status(self) -> pb.Status:
        engine, board, now = self._engine, self._board, time.monotonic()
        tally = engine.checkpoint.tally
        traffic = ledger.totals_by_station(engine.accounts.entries())
        return pb.Status(
            run_id=engine.stage.plan.run_id,
            activity="; ".join(filter(None, [engine.activity, board.waiting])),
            rounds_done=tally.round,
            rounds=engine.stage.config.training.rounds,
            accuracy=tally.score.accuracy if tally.score else None,
            stations=[
                pb.StationStatus(
                    id=station,
                    state=self._state(station, now),
                    activity=seat.activity,
                    silent_seconds=now - seat.heard,
                    **{f"bytes_{way}": count for way, count in traffic.get(station, {}).items()},
                )
                for station, seat in sorted(board.roster.seats.items())
            ],
        )

    def _state(self, station: int, now: float) -> str:
        roster, request = self._board.roster, self._board.request
        if not roster.online(station, now):
            return "offline"
        if roster.seats[station].readiness is None:
            return "preparing"
        return "working" if request and request.awaits(station) else "idle"

    async def Report(
        self, request_iterator: AsyncIterator[pb.TrafficReport], context: Context
    ) -> AsyncIterator[pb.RunNews]:
        async def book() -> None:
            async for report in request_iterator:
                totals = (Entry(t.station, t.direction, t.kind, t.sent, t.raw) for t in report.totals)
                self._engine.accounts.report(report.instance, totals)

        booking = asyncio.create_task(book())
        try:
            yield pb.RunNews(run_id=self._engine.stage.plan.run_id)
            yield pb.RunNews(ended=await asyncio.shield(self._board.ending))
            await booking  # The data server answers with its last report, and then ends its stream.
            self._board.data_server_dismissed = True
            self._board.wake()
        finally:
            booking.cancel()
