"""Drawing cohorts from the live stations, by the seed, until one of them delivers."""

import logging
from collections.abc import Callable, Sequence

from fedrs_common import seeds
from fedrs_proto.v1.coordinator_pb2 import Refusal
from fedrs_server.aggregation.summation import Sum, Summation
from fedrs_server.fleet import FAULTS, Fleet, never
from fedrs_server.run.attendance import attendance
from fedrs_server.run.failures import MissedQuorums, RewoundError, RunFailedError, StateLostError
from fedrs_server.run.resources import Resources
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.progress import Draw, Progress, Record

log = logging.getLogger(__name__)

_LOST_SUMS_IN_A_ROW = 10


def choose(seed: int, round: int, attempt: int, live: Sequence[int], size: int, drop: int) -> tuple[list[int], ...]:
    """Return a cohort from the live stations, and those of it that are to withhold their update."""
    cohort = seeds.generator(seed, "cohort", round, attempt).permutation(sorted(live))[:size].tolist()
    return sorted(cohort), sorted(cohort[:drop])


def await_stations(resources: Resources, fleet: Fleet, *, needs_quorum: bool) -> None:
    """Wait for the stations that were live before a restart. With none, wait for `wait_for` if they are needed."""
    stations, draw = resources.config.stations, resources.folder.saved_draw()
    returning = draw.live if draw else []
    if returning or needs_quorum:
        fleet.assemble(stations.wait_for or stations.count, returning)


def require_newest_copy(fleet: Fleet, summation: Summation, progress: Progress, known_round: int) -> None:
    """Stations enter no second masked sum for a round, so a folder that has forgotten some cannot go on."""
    seen = max((witness.confirmed_round for witness in fleet.witnesses().values()), default=0)
    if seen > known_round and seen > summation.sealed_round():
        evidence = f"stations were in a sum of round {seen}, and it ends at round {progress.round}"
        raise RewoundError(evidence, "begin a new run")


class Cohorts:
    """Any live station may be drawn in any round. A subclass narrows that."""

    def __init__(self, resources: Resources) -> None:
        self._config = resources.config
        self._folder = resources.folder
        self._requests = resources.requests
        self._summation = resources.requests.summation
        self._lost_sums = 0

    def gather(
        self, fleet: Fleet, checkpoint: Checkpoint, give_up: Callable[[], bool] = never
    ) -> tuple[Draw, Sum] | None:
        """Draw until a cohort gives a quorum of valid updates, or a masked sum that may not be redone."""
        progress, draw = checkpoint.progress, self._folder.saved_draw()
        if draw is None or draw.round != progress.round + 1:
            draw = self._draw(fleet, progress, [], give_up)
        missed = MissedQuorums(progress.round + 1)
        while draw is not None:
            require_newest_copy(fleet, self._summation, progress, progress.round)
            updates, quorum = self._ask(fleet, checkpoint, draw), self._quorum(progress, len(draw.cohort))
            if len(updates.counted) >= quorum or self._is_final(progress, updates):
                return draw, updates
            log.warning("Round %d missed its quorum of %d updates. Drawing again.", draw.round, quorum)
            missed.count(draw, updates)
            draw = self._draw(fleet, progress, [*draw.earlier, attendance(draw, updates)], give_up)
            if lost := updates.refused_for(Refusal.REASON_STATE_LOST):
                raise StateLostError(lost)
        return None

    def _is_final(self, progress: Progress, updates: Sum) -> bool:
        """Whether the updates close the round, though they are no quorum."""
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

    def _eligible(self, fleet: Fleet, progress: Progress, give_up: Callable[[], bool]) -> list[int]:
        return fleet.live(self._quorum(progress) + self._config.stations.drop, give_up=give_up)

    def _cohort_size(self, eligible: int) -> int:
        stations = self._config.stations
        return min((stations.per_round or eligible) + stations.over_select, eligible)

    def _draw(
        self, fleet: Fleet, progress: Progress, earlier: list[Record], give_up: Callable[[], bool]
    ) -> Draw | None:
        eligible, drop = self._eligible(fleet, progress, give_up), self._config.stations.drop
        if give_up():
            return None
        # Training is seeded, so a station that was refused in this round would only send the same again.
        refused = {int(s) for tried in earlier for s, why in tried["dropped"].items() if why in FAULTS}
        trusted = [station for station in eligible if station not in refused]
        if len(trusted) >= self._quorum(progress) + drop:
            eligible = trusted
        number, attempt, size = progress.round + 1, len(earlier) + 1, self._cohort_size(len(eligible))
        drop = min(drop, size - self._quorum(progress, size))
        cohort, withheld = choose(self._config.seed, number, attempt, eligible, size, drop)
        groups = next((said.groups for station, said in fleet.profiles().items() if station in cohort), ())
        draw = Draw(number, attempt, fleet.live(0), cohort, withheld, earlier, groups)
        self._folder.save_draw(draw)
        return draw
