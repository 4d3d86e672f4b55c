"""Rounds in which each station is counted once, for an algorithm whose sums only ever grow."""

from collections.abc import Collection

from fedrs_common.process.logs import ids
from fedrs_server.aggregation.summation import Sum
from fedrs_server.fleet import Fleet
from fedrs_server.rounds.failures import RunFailedError
from fedrs_server.rounds.schedules.sampled import Sampled
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.progress import Draw, Outcome, Progress


class Once(Sampled):
    """The first round is like any other. Later ones fold in the rest, as soon as there can be a sum of them."""

    def outcome(self, progress: Progress, members: Collection[int]) -> Outcome | None:
        uncounted = set(range(self._config.stations.count)).intersection(members).difference(progress.last_counted)
        return Outcome.FINISHED if len(uncounted) < self._summation.smallest else super().outcome(progress, members)

    def _waits_for_all(self, progress: Progress, members: Collection[int]) -> bool:
        return not progress.round and super()._waits_for_all(progress, members)

    def _why_not_drawn(self, stations: Collection[int]) -> str:
        stranded = len(stations) < self._summation.smallest
        return "too few for a masked sum" if stranded else super()._why_not_drawn(stations)

    def _ask(self, fleet: Fleet, checkpoint: Checkpoint, draw: Draw) -> Sum:
        updates = self._requests.updates(fleet, checkpoint, draw, only_chance=True)
        if updates.final and not updates.counted:
            raise RunFailedError(
                f"The masked sum of stations {ids(draw.cohort)} was lost, and they may enter no other in this run. "
                "Begin a new one."
            )
        return updates

    def _quorum(self, progress: Progress, cohort: int = 0) -> int:
        folds_in_singly = progress.round > 0 and self._summation.smallest == 1
        return 1 if folds_in_singly else super()._quorum(progress, cohort)

    def _eligible(self, fleet: Fleet, progress: Progress) -> list[int]:
        return fleet.live(
            self._quorum(progress) + (0 if progress.round else self._config.stations.drop),
            eligible=lambda station: station not in progress.last_counted,
            give_up=lambda: self.outcome(progress, fleet.members) is not None,
        )

    def _cohort_size(self, eligible: int) -> int:
        """A cohort grows rather than leave too few behind for a sum of their own."""
        size = super()._cohort_size(eligible)
        return eligible if eligible - size < self._summation.smallest else size
