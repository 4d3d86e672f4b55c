"""The state of a running coordinator, as `status`, the dashboard and the metrics all give it."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from fedrs_common.credentials.kits import Kit
from fedrs_common.protocol.plan import Plan
from fedrs_common.wire import ledger
from fedrs_proto.v1 import control_pb2 as pb
from fedrs_server.service.presence import Contact
from fedrs_server.service.stations import Stations
from fedrs_server.store.progress import Progress
from fedrs_server.store.traffic import Traffic


@dataclass(frozen=True)
class Observer:
    """For the event loop's thread."""

    plan: Plan
    progress: Callable[[], Progress]
    stations: Stations
    traffic: Traffic
    kit: Kit
    dashboard: str = ""

    def status(self) -> pb.Status:
        stations, progress, now = self.stations, self.progress(), time.monotonic()
        outcome = stations.ending.result() if stations.ending.done() else ""
        traffic = ledger.totals_by_station(self.traffic.entries())
        contacts = {station: Contact(now) for station in stations.revoked} | stations.roster.contacts
        is_resting = self.plan.config.last_round is None and progress.round and not stations.tasks
        activity = f"standing at edition {progress.round}" if is_resting else stations.activity or "starting"
        return pb.Status(
            run_id=self.plan.run_id,
            activity=outcome or "; ".join(filter(None, [activity, stations.waiting])),
            begun=stations.activity is not None,
            rounds_done=progress.round,
            rounds=min(self.plan.config.last_round or progress.round, 2**32 - 1),
            accuracy=progress.score.accuracy if progress.score else None,
            outcome=outcome,
            dashboard=self.dashboard,
            epsilon=progress.epsilon,
            kit_expires=int(self.kit.certificate.not_valid_after_utc.timestamp()),
            stations=[self._row(s, contact, traffic.get(s, {}), now) for s, contact in sorted(contacts.items())],
        )

    def _row(self, station: int, contact: Contact, traffic: dict[str, int], now: float) -> pb.StationStatus:
        return pb.StationStatus(
            id=station,
            name=contact.name,
            state=self._state(station, contact, now),
            activity=contact.activity,
            silent_seconds=now - contact.heard,
            kit_expires=contact.kit_expires,
            bytes_up=traffic.get("up", 0),
            bytes_down=traffic.get("down", 0),
            bytes_patches=traffic.get("patches", 0),
        )

    def _state(self, station: int, contact: Contact, now: float) -> str:
        stations = self.stations
        if station in stations.revoked:
            return "revoked"
        if station in stations.withdrawn:
            return "withdrawn"
        if not stations.roster.online(station, now):
            return "offline"
        if contact.readiness is None and not stations.ending.done():
            return "preparing"
        if not stations.disclosure.cohorts:
            return "ready"
        return "working" if stations.tasks.awaited(station) else "idle"
