"""Withdrawing a station's contribution or rolling it back, at the admin's request, or saying why that cannot be."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass

from fedrs_common.config import Config
from fedrs_common.errors import FedrsError
from fedrs_server.service.station_log import StationLog
from fedrs_server.service.stations import Stations
from fedrs_server.store.contributions import Contribution
from fedrs_server.store.progress import Progress
from fedrs_server.store.run_folder import RunFolder

log = logging.getLogger(__name__)

_TICK_S = 0.1


@dataclass(frozen=True)
class Corrections:
    """It is for the event loop's thread, and only notes a correction. The edition loop publishes it."""

    config: Config
    folder: RunFolder
    stations: Stations
    station_log: StationLog
    progress: Callable[[], Progress]

    async def withdraw(self, station: int) -> int:
        """Wait until all that was kept of it is deleted. Return the first edition without it, or 0 if none had it."""
        withdrawn = self.folder.withdrawn
        if station not in withdrawn.stations:
            self._require_kept_apart(station, first="Revoke")
            with self.folder.facts.together():
                if set(self.progress().last_counted).difference(withdrawn.stations) == {station}:
                    raise FedrsError(
                        f"Station {station}'s is the only contribution, so no model would be left. "
                        "Stop the coordinator, and delete the run folder."
                    )
                self.station_log.forget(station)
                withdrawn.add(station)
            log.warning("Station %d is withdrawn", station)
            self.stations.withdraw(station)
        await self._until(lambda: station in withdrawn.erased, "withdrawal")
        records = await asyncio.to_thread(self.folder.records)
        return max((record["round"] + 1 for record in records if station in record["aggregated"]), default=0)

    async def roll_back(self, station: int) -> int:
        """Wait until the newest edition has the station's contribution before its last. Return that edition."""
        kept = self.folder.kept
        if station in self.stations.withdrawn:
            raise FedrsError(f"Station {station} is withdrawn, and all its statistics are deleted.")
        if station not in kept.rolling_back:
            self._require_kept_apart(station, first="Mend")
            if not kept.roll_back(station):
                raise FedrsError(_why_nothing_earlier(station, kept.of(station)))
            log.warning("Station %d is rolled back to its contribution before the last", station)
            self.stations.set_aside_if_undone(station)
        await self._until(lambda: station not in kept.rolling_back, "rollback")
        return self.progress().round

    async def _until(self, is_done: Callable[[], bool], correction: str) -> None:
        while not is_done():
            if self.stations.ending.done() or self.stations.interruption:
                raise FedrsError(f"It has noted the {correction}, and is stopping. Its next start carries it out.")
            await self.stations.next_change(_TICK_S)

    def _require_kept_apart(self, station: int, *, first: str) -> None:
        config, instead = self.config, f"{first} station {station}, and begin a new run in another folder (--run)"
        if not config.make_algorithm().closed_form:
            raise FedrsError(
                f"Every round of {config.training.algorithm} builds on the updates before it, so no station's can be "
                f"taken out. {instead}, without model.start_from."
            )
        if config.privacy.secure_aggregation:
            raise FedrsError(
                "Under masks it holds only sums, and two that differed by one station would give that station's "
                f"statistics away. {instead}."
            )
        if not config.is_standing:
            raise FedrsError(f"Only with stations.schedule = 'standing' are statistics kept by station. {instead}.")
        if station not in {*self.stations.members, *self.stations.revoked, *self.progress().last_counted}:
            raise FedrsError(f"It knows no station {station}. `fedrs-server status` lists the ids.")


def _why_nothing_earlier(station: int, latest: Contribution | None) -> str:
    if latest is None:
        return f"Station {station} has sent no statistics, so there is nothing to roll back."
    cause = "has been rolled back already, and only one is kept" if latest.undone else "has no other on record"
    return (
        f"There is no earlier contribution: station {station} {cause}. Mend its images, and it sends new "
        f"statistics, or take it out with `fedrs-server withdraw {station}`."
    )
