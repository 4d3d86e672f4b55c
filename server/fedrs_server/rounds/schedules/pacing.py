"""Which updates make a buffered run's next step. It is a function of values, with no clock and no fleet."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from fedrs_server.store.update_buffer import Update


@dataclass(frozen=True)
class Pacing:
    stations: int
    per_step: int

    @property
    def stalest(self) -> int:
        """Twice the steps that it takes to hear from everyone."""
        return 2 * math.ceil(self.stations / self.per_step)

    @property
    def gap(self) -> int:
        """The steps between a station's updates, so that it makes at most twice its even share, and half of all."""
        updates_between = max(self.stations / 2, min(2, self.stations))
        return math.ceil(updates_between / self.per_step)

    def has_rested(self, station: int, step: int, last_counted: Mapping[int, int]) -> bool:
        return station not in last_counted or step - last_counted[station] >= self.gap

    def is_stale(self, update: Update, step: int) -> bool:
        return step - update.round > self.stalest

    def choose(
        self, step: int, waiting: Collection[Update], awaited: Collection[Update], last_counted: Mapping[int, int]
    ) -> list[Update] | None:
        """Return the oldest updates that may be counted, or None if the step must wait."""
        oldest: dict[int, Update] = {}
        for update in sorted(waiting):
            if self.has_rested(update.station, step, last_counted) and not self.is_stale(update, step):
                oldest.setdefault(update.station, update)
        chosen = list(oldest.values())[: self.per_step]
        if len(chosen) < self.per_step:
            return None
        # It waits for an older update that is on its way, if the steps that follow could not count all in time.
        rest = sorted(update for update in {*waiting, *awaited}.difference(chosen) if not self.is_stale(update, step))
        is_tight = any(self.is_stale(update, step + 1 + place // self.per_step) for place, update in enumerate(rest))
        could_help = any(update.round < chosen[-1].round for update in set(rest).intersection(awaited))
        return None if is_tight and could_help else chosen
