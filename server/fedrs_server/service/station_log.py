"""When each station was last heard, and what it last declared, so that a restart forgets none that is down or away."""

import time
from dataclasses import dataclass, replace

from fedrs_common.facts import Facts
from fedrs_proto.v1.coordinator_pb2 import Presence, Readiness
from fedrs_server.service.presence import Contact
from fedrs_server.service.stations import Listener, Stations


@dataclass(frozen=True)
class LastContact:
    name: str = ""
    kit_expires: int = 0
    heard: float = 0.0
    """When the station was last heard, in seconds since 1970."""
    number: int = 0
    """How many times the station has connected in this run."""
    readiness: str = ""
    """The station's declaration in hexadecimal, if the run waits for it while it is away."""
    silent_s: float = 0.0
    """The time that the coordinator is down does not add to it, as no station can be heard then."""


class StationLog(Listener):
    """It is for the event loop's thread. It keeps nothing of a withdrawn station."""

    def __init__(self, facts: Facts, stations: Stations, *, waits_for_away: bool) -> None:
        self._facts = facts
        self._table = facts.table("stations", LastContact)
        self._stations = stations
        self._waits_for_away = waits_for_away
        self.last = self._table.all()
        for station, saved in self.last.items():
            if waits_for_away and saved.readiness and station not in stations.revoked:
                stations.roster.contacts[station] = Contact(time.monotonic() - saved.silent_s, name=saved.name)
                stations.enrol(station, Readiness.FromString(bytes.fromhex(saved.readiness)))
        stations.listeners.append(self)

    def connected(self, station: int) -> None:
        if station not in self._stations.withdrawn:
            contact, earlier = self._stations.roster.contacts[station], self.last.get(station, LastContact())
            self.last[station] = LastContact(contact.name, contact.kit_expires, time.time(), earlier.number + 1)

    def heard(self, station: int, message: Presence) -> None:
        if station in self.last:
            self.last[station] = replace(self.last[station], heard=time.time())

    def declared(self, station: int) -> None:
        """The station's answers will be held to its declaration, so that is on disk before it is asked."""
        if self._waits_for_away:
            try:
                self._save(station)
            except OSError as error:
                self._stations.interrupt(error)

    def forget(self, station: int) -> None:
        self._table.delete(station)
        self.last.pop(station, None)

    def save(self) -> None:
        with self._facts.together():
            for station in self.last:
                self._save(station)

    def _save(self, station: int) -> None:
        row, roster = replace(self.last[station], readiness="", silent_s=0.0), self._stations.roster
        if self._waits_for_away and station in roster.enrolled:
            said = self._stations.declared[station].readiness.SerializeToString().hex()
            row = replace(row, readiness=said, silent_s=time.monotonic() - roster.contacts[station].heard)
        self._table.put(row, station)
