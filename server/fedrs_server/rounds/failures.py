"""When a run gives up, and what it then says."""

from collections import Counter
from collections.abc import Collection

from fedrs_common.errors import FedrsError
from fedrs_common.process.logs import ids
from fedrs_proto.v1.coordinator_pb2 import Refusal
from fedrs_server.aggregation.plain import Sum
from fedrs_server.fleet import Dropped


class RunFailedError(FedrsError):
    """The run cannot go on. Its last committed model is still written."""

    outcome = "failed"


class DivergedError(RunFailedError):
    outcome = "diverged"

    def __init__(self, round: int, symptom: str) -> None:
        kept = f"The model of round {round - 1} is kept." if round > 1 else "No round was completed."
        super().__init__(f"Training diverged in round {round}: {symptom}. {kept} Try a lower training.lr.")


class RewoundError(RunFailedError):
    def __init__(self, evidence: str, cure: str) -> None:
        super().__init__(f"This run folder is an older copy: {evidence}. Restore its newest copy, or {cure}.")


class Patience:
    """Counts a round's missed quorums. Stations that are away may return, but some causes never go by themselves."""

    _LIMITS = (("all refused", 3), ("refused", 10), ("late", 10))

    def __init__(self, round: int) -> None:
        self._round = round
        self._misses = Counter[str]()

    def missed(self, cohort: Collection[int], updates: Sum) -> None:
        """Raise if drawing again is hopeless."""
        refusals = updates.refusals
        self._misses["refused"] += bool(refusals)
        self._misses["all refused"] += bool(refusals) and len(updates.absent) == len(cohort)
        self._misses["late"] += any(why.reason == Dropped.LATE for why in updates.absent.values())
        if all(self._misses[cause] < limit for cause, limit in self._LIMITS):
            return
        stuck = f"Round {self._round} keeps missing its quorum"
        if not refusals:
            raise RunFailedError(f"{stuck}, because stations answer too late. Raise stations.deadline_s, and resume.")
        first = next(iter(refusals.values()))
        symptom = f"the updates of stations {ids(refusals)} were refused ({first})"
        if updates.refused_for(Refusal.REASON_DIVERGED):
            raise DivergedError(self._round, symptom)
        raise RunFailedError(f"{stuck}: {symptom}. See those stations' logs.")
