"""Sending the stations home at the end of a run."""

import time

from fedrs_proto.v1.coordinator_pb2 import Instruction, Presence
from fedrs_server.service.stations import Stations
from fedrs_server.store.progress import Outcome

_PATIENCE_S = 10.0


class Farewell:
    def __init__(self, stations: Stations) -> None:
        self._stations = stations
        stations.listeners.append(self)

    def connected(self, station: int) -> None:
        if self._stations.ending.done():
            self._stations.send(station, Instruction(finish=self._stations.ending.result()))

    def heard(self, station: int, message: Presence) -> None:
        pass

    async def bid(self, outcome: Outcome) -> None:
        """Tell everyone that the run is over, and give them a moment to hear it."""
        stations = self._stations
        stations.end(outcome)
        for station in stations.roster.contacts:
            self.connected(station)
        deadline = time.monotonic() + _PATIENCE_S
        while time.monotonic() < deadline and not self._all_dismissed():
            await stations.next_change(0.2)

    def _all_dismissed(self) -> bool:
        stations, now = self._stations, time.monotonic()
        online = (contact for s, contact in stations.roster.contacts.items() if stations.roster.online(s, now))
        has_data_server = any(said.readiness.dealt for said in stations.declared.values())
        heard_by_all = all(contact.dismissed for contact in online)
        return heard_by_all and (stations.is_data_server_dismissed or not has_data_server)
