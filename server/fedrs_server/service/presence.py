"""Who is there. Times are arguments, so none of this needs a clock."""

import math
from dataclasses import dataclass

from fedrs_proto.v1.coordinator_pb2 import Readiness
from fedrs_server.fleet import Reach

# Just under three, so that the third missed heartbeat finds the station already shown as offline.
_MISSED_HEARTBEATS = 2.8
# A transfer in pieces gets further about every ten seconds.
_STALLED_S = 30.0
PREPARING_S = 120.0


@dataclass
class Contact:
    """A station's latest connection."""

    heard: float
    instance: str = ""
    connected: bool = False
    readiness: Readiness | None = None
    activity: str = ""
    holdup: str = ""
    """Why the station has not taken in what its folder now holds."""
    dismissed: bool = False
    name: str = ""
    kit_expires: int = 0
    since: float = 0.0
    moved: float = -math.inf
    """When a transfer last got further."""


def reach_after(silent_s: float, grace_s: float, away_s: float) -> Reach:
    if silent_s < grace_s:
        return Reach.SILENT
    return Reach.AWAY if silent_s < away_s else Reach.GONE


class Roster:
    def __init__(self, heartbeat_s: float, grace_s: float, away_s: float = 0.0) -> None:
        self.contacts: dict[int, Contact] = {}
        self.offline_after_s = _MISSED_HEARTBEATS * heartbeat_s
        self._grace = grace_s
        self._away = away_s
        self.enrolled: set[int] = set()
        """The stations that have been ready for this run, and have not left it since."""

    def expect(self, station: int, now: float) -> None:
        """Start the grace of a station that was live before a restart."""
        self.contacts.setdefault(station, Contact(now))

    def admit(self, station: int, instance: str, now: float) -> Contact | None:
        """Take a station's new connection, unless another process is online under its id."""
        if self.online(station, now) and self.contacts[station].instance != instance:
            return None
        self.contacts[station] = Contact(now, instance, connected=True, since=now)
        return self.contacts[station]

    def online(self, station: int, now: float) -> bool:
        contact = self.contacts.get(station)
        return contact is not None and contact.connected and now - contact.heard < self.offline_after_s

    def reach(self, station: int, now: float) -> Reach:
        if self.online(station, now):
            return Reach.ONLINE
        contact = self.contacts.get(station)
        return reach_after(math.inf if contact is None else now - contact.heard, self._grace, self._away)

    def given_up_at(self, station: int, waits_for_away: bool) -> float:
        """Return when the station's answer is given up, if it stays silent."""
        return self.contacts[station].heard + max(self._grace, self._away if waits_for_away else 0.0)

    def present(self, now: float) -> list[int]:
        """Return the stations that are online and ready."""
        ready = (station for station, contact in self.contacts.items() if contact.readiness is not None)
        return sorted(station for station in ready if self.online(station, now))

    def live(self, now: float) -> list[int]:
        """Return the stations that can be given a task: the present, and the enrolled while they may be away."""
        awaited = (station for station in self.enrolled if now - self.contacts[station].heard < self._away)
        return sorted({*self.present(now), *awaited})

    def dawdles(self, station: int, now: float) -> bool:
        """Whether it could be at work on a task, and no transfer of its own is moving."""
        if not self.online(station, now):
            return False
        contact = self.contacts[station]
        if contact.readiness is None:  # It may take as long to prepare as it might have stayed away.
            return now - contact.since > max(self._away, self._grace, PREPARING_S)
        return now - contact.moved > _STALLED_S
