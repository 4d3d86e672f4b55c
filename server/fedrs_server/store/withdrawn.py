"""The stations that have been withdrawn from a run, and whether all that was kept of each is deleted yet."""

from fedrs_common.facts import Facts


class Withdrawn:
    """The event loop adds stations, and the edition loop erases them."""

    def __init__(self, facts: Facts) -> None:
        self._table = facts.table("withdrawn", bool)
        is_erased = self._table.all()
        self.stations = set(is_erased)
        self.erased = {station for station in is_erased if is_erased[station]}

    def add(self, station: int) -> None:
        self._table.put(False, station)
        self.stations.add(station)

    def note_erased(self, station: int) -> None:
        self._table.put(True, station)
        self.erased.add(station)
