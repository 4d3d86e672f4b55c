"""The state of a running coordinator, as `status`, the dashboard and the metrics all give it."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from fedrs_common.credentials.kits import Kit
from fedrs_common.protocol.plan import Plan
from fedrs_common.wire import identity, ledger
from fedrs_proto.v1 import control_pb2 as pb
from fedrs_proto.v1.coordinator_pb2 import PHASE_EVALUATE
from fedrs_server.run.attendance import SCORING, TRAINING
from fedrs_server.service.dismissal import Dismissal
from fedrs_server.service.presence import Contact
from fedrs_server.service.station_log import LastContact, StationLog
from fedrs_server.service.stations import Stations
from fedrs_server.service.uploads import Uploads
from fedrs_server.store.progress import Profile, Progress
from fedrs_server.store.traffic import Traffic

_STEPS = ("plain", "terms", "adverts", "envelopes", "survivors", "confirmations")


@dataclass(frozen=True)
class Observer:
    """Works out the coordinator's status, on the event loop's thread."""

    plan: Plan
    progress: Callable[[], Progress]
    is_over: Callable[[], bool]
    """Whether the last round has been trained."""
    stations: Stations
    contacts: StationLog
    uploads: Uploads
    dismissal: Dismissal
    traffic: Traffic
    kit: Kit
    dashboard: str = ""
    _started: float = field(default_factory=time.monotonic)

    def status(self) -> pb.Status:
        stations, progress = self.stations, self.progress()
        outcome = stations.ending.result() if stations.ending.done() else ""
        is_resting = self.plan.config.is_standing and progress.round and not stations.tasks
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
            stations=self._rows(progress, time.monotonic()),
        )

    def _rows(self, progress: Progress, now: float) -> list[pb.StationStatus]:
        """Return a row for every station that the run has met, also before this start."""
        stations, roster = self.stations, self.stations.roster
        traffic = ledger.totals_by_station(self.traffic.entries())
        live, lacking = set(roster.live(now)), self.dismissal.lacking
        met = {*roster.contacts, *self.contacts.last, *progress.profiles, *progress.last_counted}
        rows = []
        for station in sorted(met.union(stations.revoked, stations.withdrawn)):
            contact, sent = roster.contacts.get(station, Contact(now)), traffic.get(station, {})
            last = self.contacts.last.get(station) or LastContact(progress.profiles.get(station, Profile()).name)
            row = pb.StationStatus(
                id=station,
                name=last.name,
                state=self._state(station, contact, live, now),
                activity=self._activity(station, contact),
                silent_seconds=self._silence(contact, last, now),
                last_heard=int(last.heard),
                contacts=last.number,
                kit_expires=last.kit_expires,
                last_counted=progress.last_counted.get(station, 0),
                task=self._task(station, now),
                lacks_model=station in lacking,
                sent_home=contact.dismissed,
                bytes_up=sent.get("up", 0),
                bytes_down=sent.get("down", 0),
                bytes_patches=sent.get("patches", 0),
            )
            rows.append(row)
        return rows

    def _activity(self, station: int, contact: Contact) -> str:
        undone = "rolled back, and asked for nothing until its images change" * (station in self.stations.rolled_back)
        return "; ".join(filter(None, (contact.holdup or contact.activity, undone)))

    def _silence(self, contact: Contact, last: LastContact, now: float) -> float:
        """The wall clock can jump, so it is used only for a contact before this start."""
        has_connected = bool(contact.kit_expires)
        if has_connected:
            return now - contact.heard
        return max(now - self._started, time.time() - last.heard if last.heard else 0)

    def _state(self, station: int, contact: Contact, live: Collection[int], now: float) -> str:
        stations = self.stations
        if station in stations.revoked:
            return "revoked"
        if station in stations.withdrawn:
            return "withdrawn"
        if not stations.roster.online(station, now):
            return "away" if station in live and not stations.ending.done() else "offline"
        if contact.readiness is None and station not in stations.rolled_back and not stations.ending.done():
            return "preparing"
        if not stations.disclosure.cohorts:
            return "ready"
        return "working" if stations.tasks.awaited(station) else "idle"

    def _task(self, station: int, now: float) -> pb.OpenTask | None:
        tasks = self.stations.tasks
        row = tasks.of(station)
        if row is None or not self.stations.disclosure.cohorts:
            return None
        is_scoring = row.task.phase == PHASE_EVALUATE
        told = pb.OpenTask(
            kind=SCORING if is_scoring else TRAINING,
            round=row.task.round,
            masked_step=_STEPS.index(identity.step(row.task)),
            open_seconds=now - row.posted,
        )
        if row.absence is not None:
            told.state, told.why = row.absence.reason, row.absence.detail if row.absence.is_fault else ""
        elif row.answer is not None:
            told.state, told.bytes_received = "answered", row.answer.received
        else:
            told.state, told.bytes_received = "awaited", self.uploads.received(station, row.task)
            seconds = tasks.wait_left(station, self.stations.roster, now, not is_scoring or self.is_over())
            is_waited_for = is_scoring or not row.task.holdings  # Or else editions come out without it.
            if seconds is not None and is_waited_for:
                told.wait_seconds = seconds
        return told
