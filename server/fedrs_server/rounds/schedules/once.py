"""Rounds in which each station is counted once, for an algorithm whose sums only ever grow."""

from collections.abc import Collection

from fedrs_common.process.logs import ids
from fedrs_server.aggregation.summation import Sum
from fedrs_server.fleet import Fleet
from fedrs_server.rounds.failures import RunFailedError, withholding
from fedrs_server.rounds.schedules.base import Gathered, Means
from fedrs_server.rounds.schedules.sampled import Sampled
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.progress import Draw, Outcome, Progress


class Once(Sampled):
    """The first round is like any other. Later ones fold in the rest, as soon as there can be a sum of them."""

    def __init__(self, means: Means) -> None:
        super().__init__(means)
        self._faulty: set[int] = set()
        """Those of this round that would only send the same again."""

    def gather(self, fleet: Fleet, checkpoint: Checkpoint) -> Gathered | None:
        self._faulty.clear()
        if gathered := super().gather(fleet, checkpoint):
            faulty = self._faulty.difference(gathered.counted)
            gathered.progress["turned_away"] = sorted({*checkpoint.progress.turned_away, *faulty})
        return gathered

    def _is_final(self, progress: Progress, updates: Sum) -> bool:
        """Where latecomers are folded in singly, a faulty one gets a round that adds nothing and says why."""
        is_single = progress.round > 0 and self._summation.smallest == 1
        return updates.final or (is_single and not self._faulty.isdisjoint(updates.absent))

    def outcome(self, progress: Progress, members: Collection[int]) -> Outcome | None:
        uncounted = set(range(self._config.stations.count)).intersection(members).difference(_done(progress))
        return Outcome.FINISHED if len(uncounted) < self._summation.smallest else super().outcome(progress, members)

    def _waits_for_all(self, progress: Progress, members: Collection[int]) -> bool:
        return not progress.round and super()._waits_for_all(progress, members)

    def _why_not_drawn(self, stations: Collection[int]) -> str:
        stranded = len(stations) < self._summation.smallest
        return "too few for a masked sum" if stranded else super()._why_not_drawn(stations)

    def _ask(self, fleet: Fleet, checkpoint: Checkpoint, draw: Draw) -> Sum:
        updates = self._requests.updates(fleet, checkpoint, draw, only_chance=True)
        self._faulty |= {station for station, why in updates.absent.items() if why.would_recur}
        self._faulty |= withholding(draw, updates)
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
            eligible=lambda station: station not in _done(progress),
            give_up=lambda: self.outcome(progress, fleet.members) is not None,
        )

    def _cohort_size(self, eligible: int) -> int:
        """A cohort grows rather than leave too few behind for a sum of their own."""
        size = super()._cohort_size(eligible)
        return eligible if eligible - size < self._summation.smallest else size


def _done(progress: Progress) -> set[int]:
    return {*progress.last_counted, *progress.turned_away}
