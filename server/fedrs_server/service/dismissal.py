"""Sending the stations home at the end of a run, each once it has the model."""

import logging
import time
from collections.abc import Callable

from fedrs_common.config import sections
from fedrs_common.process.logs import ids
from fedrs_proto.v1.coordinator_pb2 import Instruction, Presence
from fedrs_server.fleet import Reach
from fedrs_server.service.model_offers import ModelOffers
from fedrs_server.service.stations import Listener, Stations
from fedrs_server.store.progress import Outcome

log = logging.getLogger(__name__)

PATIENCE_S = 10.0
_TICK_S = 0.2
_NEWS_EVERY_S = 1.0


class Dismissal(Listener):
    def __init__(self, stations: Stations, offers: ModelOffers, settings: sections.Stations) -> None:
        self._stations = stations
        self._offers = offers
        self._settings = settings
        self._outcome: Outcome | None = None
        self._told: set[int] = set()
        self._waits_for_away = False
        self._waits_for_all_until = 0.0
        self._said, self._said_at = "", 0.0
        stations.listeners.append(self)

    def connected(self, station: int) -> None:
        self._told.discard(station)
        self._send_home(station)

    def heard(self, station: int, message: Presence) -> None:
        self._send_home(station)

    def _send_home(self, station: int) -> None:
        if self._outcome is not None and station not in self._told and self._offers.is_done_with(station):
            self._told.add(station)
            self._stations.send(station, Instruction(finish=self._outcome))

    def _send_all_home(self) -> None:
        for station in self._stations.roster.contacts:
            self._send_home(station)

    def begin(self, outcome: Outcome, *, only_those_online: bool) -> None:
        """Close the open tasks. From here on, a station that needs no more is told that the run is over."""
        stations, deliveries, now = self._stations, self._offers.deliveries, time.monotonic()
        self._outcome, self._said_at = outcome, now
        stations.activity = outcome
        stations.cancel(stations.members)
        if self._offers.is_open and not only_those_online:
            self._waits_for_away = self._settings.away_s > 0
            if deliveries.is_repeat:  # A run that is over is started again for the sake of those that lack its model.
                self._waits_for_all_until = now + self._settings.grace_s
            if self._waits_for_away or deliveries.is_repeat:
                for station in self.lacking:
                    stations.roster.expect(station, now)
        deliveries.save()
        self._send_all_home()

    @property
    def lacking(self) -> set[int]:
        """The stations that took part, and are still owed the model that this start has offered."""
        owed = self._offers.deliveries.owed if self._offers.has_opened else set()
        return owed.difference(self._stations.revoked, self._stations.withdrawn)

    def awaited(self, now: float) -> list[int]:
        if not self._offers.is_open:
            return []
        return sorted(station for station in self.lacking if self._may_come(station, now))

    def _may_come(self, station: int, now: float) -> bool:
        roster = self._stations.roster
        reach = roster.reach(station, now)
        if reach is Reach.ONLINE or now < self._waits_for_all_until:
            return True
        if self._waits_for_away:
            return reach is not Reach.GONE
        # A link that is cut in the middle of the download has time for one reconnection.
        is_fetching = station in self._offers.offered
        return is_fetching and now - roster.contacts[station].heard < min(roster.offline_after_s, PATIENCE_S)

    async def deliver(self, give_up: Callable[[], bool]) -> bool:
        """Wait for the stations that lack the model and may yet come. Return False if the wait was given up."""
        try:
            while awaited := self.awaited(time.monotonic()):
                if give_up():
                    return False
                self._say(f"waiting for stations {ids(awaited)} to fetch the model")
                await self._stations.next_change(_TICK_S)
                self._offers.deliveries.save()
            return True
        finally:
            self._stations.waiting = ""

    def _say(self, waiting: str) -> None:
        self._stations.waiting = waiting
        if waiting != self._said and time.monotonic() - self._said_at >= _NEWS_EVERY_S:
            log.info("%s. `fedrs-server stop` ends the wait", waiting.capitalize())
            self._said, self._said_at = waiting, time.monotonic()

    async def announce(self, outcome: Outcome) -> None:
        """End the run, and give everyone a moment to hear of it. One that never took part may fetch the model in it."""
        self._stations.end(outcome)
        await self._until(self._all_dismissed)

    async def close(self) -> None:
        """Before the coordinator exits: send home those that are connected, whether they have the model or not."""
        told = len(self._told)
        self._offers.close()
        self._send_all_home()
        if len(self._told) > told:
            await self._until(self._stations_dismissed)

    async def _until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline and not condition():
            await self._stations.next_change(_TICK_S)

    def _stations_dismissed(self) -> bool:
        roster, now = self._stations.roster, time.monotonic()
        return all(contact.dismissed for station, contact in roster.contacts.items() if roster.online(station, now))

    def _all_dismissed(self) -> bool:
        stations = self._stations
        has_data_server = any(said.readiness.dealt for said in stations.declared.values())
        return self._stations_dismissed() and (stations.is_data_server_dismissed or not has_data_server)
