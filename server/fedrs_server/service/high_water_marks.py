"""How far each station's transfers have ever come, so that bytes which move again buy it no time."""

from collections.abc import Hashable

from fedrs_server.service.stations import Stations


class HighWaterMarks:
    def __init__(self, stations: Stations) -> None:
        self._stations = stations
        self._furthest: dict[int, tuple[str, dict[Hashable, int]]] = {}
        """For each station, the key of its latest task, and the transfers since that was posted."""

    def reached(self, station: int, transfer: Hashable, position: int) -> None:
        key, furthest = self._furthest.setdefault(station, ("", {}))
        task = self._stations.tasks.awaited(station)
        if task is not None and task.key != key:
            furthest = {}
            self._furthest[station] = task.key, furthest
        if position > furthest.get(transfer, 0):
            furthest[transfer] = position
            self._stations.transferring(station)
