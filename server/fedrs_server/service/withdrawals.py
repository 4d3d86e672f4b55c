"""Taking a station's contribution out of the model, at the admin's request, or saying why that cannot be done."""

import logging
from collections.abc import Callable

from fedrs_common.config import Config
from fedrs_common.errors import FedrsError
from fedrs_server.service.enrolment import Enrolment
from fedrs_server.service.stations import Stations
from fedrs_server.store.contributions import file_of
from fedrs_server.store.progress import Progress
from fedrs_server.store.run_folder import RunFolder
from fedrs_server.store.station_list import StationList

log = logging.getLogger(__name__)

_TICK_S = 0.1


class Withdrawals:
    """For the event loop's thread. The schedule does the work, when it sees a station in `fleet.withdrawn`."""

    def __init__(
        self,
        config: Config,
        folder: RunFolder,
        listed: StationList,
        stations: Stations,
        enrolment: Enrolment,
        progress: Callable[[], Progress],
    ) -> None:
        self.published = 0
        """The last round whose model, summary and report are on disk."""
        self._config = config
        self._folder = folder
        self._listed = listed
        self._stations = stations
        self._enrolment = enrolment
        self._progress = progress

    async def withdraw(self, station: int) -> int:
        """Return the first edition without it, once that is out and all that was kept of it is deleted. Or else 0."""
        before = self._progress()
        if station not in self._listed.stations:
            self._require_possible(station)
            self._listed.add(station)
            log.warning("Station %d is withdrawn", station)
            self._stations.withdraw(station)
        await self._enrolment.save()
        while not self._is_done(station):
            if self._stations.ending.done() or self._stations.interruption:
                raise FedrsError("It has noted the withdrawal, and is stopping. Its next start carries it out.")
            await self._stations.next_change(_TICK_S)
        held_it = station in before.last_counted or self.published > before.round + before.knows(station)
        return self.published if held_it else 0

    def _is_done(self, station: int) -> bool:
        progress = self._progress()
        files = [file_of(self._folder.contributions, str(station)), *self._folder.spool.glob(f"{station}.*")]
        is_out = not progress.knows(station) and self.published == progress.round
        return is_out and not any(file.exists() for file in files)

    def _require_possible(self, station: int) -> None:
        config, counted = self._config, self._progress().last_counted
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
        if config.last_round is not None:
            raise FedrsError(f"Only with stations.schedule = 'standing' are statistics kept by station. {instead}.")
        if station not in {*self._stations.members, *self._stations.revoked, *counted}:
            raise FedrsError(f"It knows no station {station}. `fedrs-server status` lists the ids.")
        if set(counted).difference(self._listed.stations) == {station}:
            raise FedrsError(
                f"Station {station}'s is the only contribution, so no model would be left. "
                "Stop the coordinator, and delete the run folder."
            )
