"""Who is there, and when a request can be closed. Times are arguments, so none of this needs a clock."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fedrs_proto.v1.coordinator_pb2 import Readiness, Task
from fedrs_server.fleet import Absence, Answers, Dropped

# Just under three, so that the third missed heartbeat finds the station already shown as offline.
_MISSED_HEARTBEATS = 2.8


@dataclass
class Seat:
    heard: float
    instance: str = ""
    connected: bool = False
    readiness: Readiness | None = None
    activity: str = ""
    dismissed: bool = False
    name: str = ""
    kit_expires: int = 0


class Roster:
    def __init__(self, heartbeat_s: float, grace_s: float) -> None:
        self.seats: dict[int, Seat] = {}
        self.patience = _MISSED_HEARTBEATS * heartbeat_s
        self._grace = grace_s

    def expect(self, station: int, now: float) -> None:
        """Start the grace of a station that was live before a restart."""
        self.seats.setdefault(station, Seat(now))

    def admit(self, station: int, instance: str, now: float) -> Seat | None:
        """Seat a station's new connection, unless another process is online under its id."""
        if self.online(station, now) and self.seats[station].instance != instance:
            return None
        self.seats[station] = Seat(now, instance, connected=True)
        return self.seats[station]

    def online(self, station: int, now: float) -> bool:
        seat = self.seats.get(station)
        return seat is not None and seat.connected and now - seat.heard < self.patience

    def gone(self, station: int, now: float) -> bool:
        """Whether it has been silent for longer than its grace."""
        seat = self.seats.get(station)
        return seat is None or (not self.online(station, now) and now - seat.heard >= self._grace)

    def live(self, now: float) -> list[int]:
        return sorted(s for s, seat in self.seats.items() if seat.readiness is not None and self.online(s, now))


@dataclass
class Request:
    """Tasks that have been handed out, and what has come of them."""

    tasks: Mapping[int, Task]
    size_limit: int
    deadline: float
    enough: int | None = None
    answers: Answers = field(default_factory=Answers)

    @property
    def full(self) -> bool:
        return self.enough is not None and len(self.answers.arrived) >= self.enough

    def awaits(self, station: int) -> bool:
        return station in self.tasks and station not in self.answers.arrived and station not in self.answers.absent

    @property
    def awaited(self) -> list[int]:
        return [station for station in self.tasks if self.awaits(station)]

    def exclude(self, station: int) -> None:
        """Give up on a revoked station, even if its answer has arrived."""
        if station in self.tasks:
            self.answers.arrived.pop(station, None)
            self.answers.absent[station] = Absence(Dropped.REVOKED)

    def close(self, roster: Roster, now: float) -> bool:
        """Give up on the rest if enough are in, all of them are gone or time is up. Say whether it is closed."""
        if not self.full and now < self.deadline and not all(roster.gone(station, now) for station in self.awaited):
            return False
        for station in self.awaited:
            alive = Dropped.SURPLUS if self.full else Dropped.LATE
            self.answers.absent[station] = Absence(alive if roster.online(station, now) else Dropped.OFFLINE)
        return True
