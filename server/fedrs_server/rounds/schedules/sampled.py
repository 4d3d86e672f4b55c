"""Rounds of a cohort that the seed draws from the live stations."""

import logging
from collections.abc import Sequence

from fedrs_common import seeds
from fedrs_proto.v1.coordinator_pb2 import Refusal
from fedrs_server.aggregation.summation import Sum
from fedrs_server.fleet import FAULTS, Fleet
from fedrs_server.rounds.attendance import attendance
from fedrs_server.rounds.failures import MissedQuorums, RunFailedError, StateLostError
from fedrs_server.rounds.schedules.base import Gathered, Means, Schedule
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.progress import Draw, Progress, Record

log = logging.getLogger(__name__)

_LOST_SUMS_IN_A_ROW = 10


def choose(seed: int, round: int, attempt: int, live: Sequence[int], size: int, drop: int) -> tuple[list[int], ...]:
    """Return a cohort from the live stations, and those of it that are to withhold their update."""
    cohort = seeds.generator(seed, "cohort", round, attempt).permutation(sorted(live))[:size].tolist()
    return sorted(cohort), sorted(cohort[:drop])


class Sampled(Schedule):
    def __init__(self, means: Means) -> None:
        super().__init__(means)
        self._lost_sums = 0

    def gather(self, fleet: Fleet, checkpoint: Checkpoint) -> Gathered | None:
        """Draw cohorts until one delivers a quorum of valid updates, or a masked sum that may not be redone."""
        progress, draw = checkpoint.progress, self._folder.saved_draw()
        if draw is None or draw.round != progress.round + 1:
            draw = self._draw(fleet, progress, [])
        missed = MissedQuorums(progress.round + 1)
        while draw is not None:
            self._require_newest_copy(fleet, progress, progress.round)
            updates, quorum = self._ask(fleet, checkpoint, draw), self._quorum(progress, len(draw.cohort))
            if len(updates.counted) >= quorum or self._is_final(progress, updates):
                gathered = Gathered.of(draw, updates)
                if updates.spoilt:
                    gathered.progress["spoilt_rounds"] = [*progress.spoilt_rounds, draw.round]
                return gathered
            log.warning("Round %d missed its quorum of %d updates. Drawing again.", draw.round, quorum)
            missed.count(draw, updates)
            draw = self._draw(fleet, progress, [*draw.earlier, attendance(draw, updates)])
            if lost := updates.refused_for(Refusal.REASON_STATE_LOST):
                raise StateLostError(lost)
        return None

    def _is_final(self, progress: Progress, updates: Sum) -> bool:
        """Whether they close the round, though they are no quorum."""
        return updates.final

    def _ask(self, fleet: Fleet, checkpoint: Checkpoint, draw: Draw) -> Sum:
        updates = self._requests.updates(fleet, checkpoint, draw)
        if updates.final:
            self._lost_sums = 0 if updates.counted else self._lost_sums + 1
        if self._lost_sums == _LOST_SUMS_IN_A_ROW:
            raise RunFailedError(f"{self._lost_sums} masked sums in a row were lost. The log says why.")
        return updates

    def _quorum(self, progress: Progress, cohort: int = 0) -> int:
        return self._summation.quorum(cohort)

    def _eligible(self, fleet: Fleet, progress: Progress) -> list[int]:
        return fleet.live(self._quorum(progress) + self._config.stations.drop)

    def _cohort_size(self, eligible: int) -> int:
        stations = self._config.stations
        return min((stations.per_round or eligible) + stations.over_select, eligible)

    def _draw(self, fleet: Fleet, progress: Progress, earlier: list[Record]) -> Draw | None:
        eligible, drop = self._eligible(fleet, progress), self._config.stations.drop
        if self.outcome(progress, fleet.members):
            return None
        # Training is seeded, so a station that was refused in this round would only send the same again.
        refused = {int(s) for tried in earlier for s, why in tried["dropped"].items() if why in FAULTS}
        trusted = [station for station in eligible if station not in refused]
        if len(trusted) >= self._quorum(progress) + drop:
            eligible = trusted
        number, attempt, size = progress.round + 1, len(earlier) + 1, self._cohort_size(len(eligible))
        drop = min(drop, size - self._quorum(progress, size))
        cohort, withheld = choose(self._config.seed, number, attempt, eligible, size, drop)
        draw = Draw(number, attempt, fleet.live(0), cohort, withheld, earlier)
        self._folder.save_draw(draw)
        return draw
