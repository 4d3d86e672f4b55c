"""Taking a station's contribution out of the model, at the admin's request, or saying why that cannot be done."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass

from fedrs_common.config import Config
from fedrs_common.errors import FedrsError
from fedrs_server.service.station_log import StationLog
from fedrs_server.service.stations import Stations
from fedrs_server.store.progress import Progress
from fedrs_server.store.run_folder import RunFolder

log = logging.getLogger(__name__)

_TICK_S = 0.1


@dataclass(frozen=True)
class Withdrawals:
    """It is for the event loop's thread, and only notes a withdrawal. The edition loop carries that out."""

    config: Config
    folder: RunFolder
    stations: Stations
    station_log: StationLog
    progress: Callable[[], Progress]

    async def withdraw(self, station: int) -> int:
        """Wait until all that was kept of it is deleted. Return the first edition without it, or 0 if none had it."""
        withdrawn = self.folder.withdrawn
        if station not in withdrawn.stations:
            self._require_possible(station)
            with self.folder.facts.together():
                self.station_log.forget(station)
                withdrawn.add(station)
            log.warning("Station %d is withdrawn", station)
            self.stations.withdraw(station)
        while station not in withdrawn.erased:
            if self.stations.ending.done() or self.stations.interruption:
                raise FedrsError("It has noted the withdrawal, and is stopping. Its next start carries it out.")
            await self.stations.next_change(_TICK_S)
        records = await asyncio.to_thread(self.folder.records)
        return max((record["round"] + 1 for record in records if station in record["aggregated"]), default=0)

    def _require_possible(self, station: int) -> None:
        config, counted = self.config, self.progress().last_counted
        instead = f"Revoke station {station}, and begin a new run in another folder (--run)"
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
        if station not in {*self.stations.members, *self.stations.revoked, *counted}:
            raise FedrsError(f"It knows no station {station}. `fedrs-server status` lists the ids.")
        if set(counted).difference(self.stations.withdrawn) == {station}:
            raise FedrsError(
                f"Station {station}'s is the only contribution, so no model would be left. "
                "Stop the coordinator, and delete the run folder."
            )
