"""The state of a running coordinator, as `status`, the dashboard and the metrics all give it."""

import time
from dataclasses import dataclass

from fedrs_common.credentials.kits import Kit
from fedrs_common.wire import ledger
from fedrs_proto.v1 import control_pb2 as pb
from fedrs_server.rounds.engine import Engine
from fedrs_server.service.grpc_fleet import Switchboard
from fedrs_server.service.presence import Seat


@dataclass
class Observer:
    """For the event loop's thread."""

    engine: Engine
    board: Switchboard
    kit: Kit
    dashboard: str = ""

    def status(self) -> pb.Status:
        engine, board, now = self.engine, self.board, time.monotonic()
        tally = engine.checkpoint.tally
        traffic = ledger.totals_by_station(engine.accounts.entries())
        seats = {station: Seat(now) for station in board.revoked} | board.roster.seats
        return pb.Status(
            run_id=engine.stage.plan.run_id,
            activity="; ".join(filter(None, [engine.activity, board.waiting])),
            rounds_done=tally.round,
            rounds=min(engine.stage.config.training.rounds, 2**32 - 1),
            accuracy=tally.score.accuracy if tally.score else None,
            outcome=board.ending.result() if board.ending.done() else "",
            dashboard=self.dashboard,
            epsilon=tally.epsilon,
            kit_expires=int(self.kit.certificate.not_valid_after_utc.timestamp()),
            stations=[
                pb.StationStatus(
                    id=station,
                    name=seat.name,
                    state=self._state(station, now),
                    activity=seat.activity,
                    silent_seconds=now - seat.heard,
                    kit_expires=seat.kit_expires,
                    **{f"bytes_{way}": count for way, count in traffic.get(station, {}).items()},
                )
                for station, seat in sorted(seats.items())
            ],
        )

    def _state(self, station: int, now: float) -> str:
        roster, request = self.board.roster, self.board.request
        if station in self.board.revoked:
            return "revoked"
        if not roster.online(station, now):
            return "offline"
        if roster.seats[station].readiness is None and not self.board.ending.done():
            return "preparing"
        if self.engine.stage.config.private:
            return "ready"
        return "working" if request and request.awaits(station) else "idle"
