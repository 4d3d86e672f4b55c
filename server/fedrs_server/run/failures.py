"""When a run gives up, and what it then says."""

from collections import Counter
from enum import Enum, auto

from fedrs_common.errors import FedrsError
from fedrs_common.process.logs import ids
from fedrs_proto.v1.coordinator_pb2 import Refusal
from fedrs_server.aggregation.summation import Sum
from fedrs_server.fleet import Dropped
from fedrs_server.store.progress import Draw, Outcome


class RunFailedError(FedrsError):
    """The run cannot go on. Its last committed model is still written."""

    outcome = Outcome.FAILED


class DivergedError(RunFailedError):
    outcome = Outcome.DIVERGED

    def __init__(self, round: int, symptom: str) -> None:
        kept = f"The model of round {round - 1} is kept." if round > 1 else "No round was completed."
        super().__init__(f"Training diverged in round {round}: {symptom}. {kept} Try a lower training.lr.")


class RewoundError(RunFailedError):
    def __init__(self, evidence: str, cure: str) -> None:
        super().__init__(f"This run folder is an older copy: {evidence}. Restore its newest copy, or {cure}.")


class StateLostError(Exception):
    """A round missed its quorum for stations that lost their state. It can go on once that is mended."""

    def __init__(self, stations: list[int]) -> None:
        super().__init__(stations)
        self.stations = stations


class _Cause(Enum):
    ALL_REFUSED = auto()
    SOME_REFUSED = auto()
    LATE = auto()
    SILENT = auto()


_LIMITS = {_Cause.ALL_REFUSED: 3, _Cause.SOME_REFUSED: 10, _Cause.LATE: 10, _Cause.SILENT: 20}


class MissedQuorums:
    """Counts one round's missed quorums. Stations that are away may return, but some causes never go by themselves."""

    def __init__(self, round: int) -> None:
        self._round = round
        self._misses = Counter[_Cause]()

    def count(self, draw: Draw, updates: Sum) -> None:
        """Raise if drawing again is hopeless."""
        refusals = updates.refusals
        self._misses[_Cause.SOME_REFUSED] += bool(refusals)
        self._misses[_Cause.ALL_REFUSED] += bool(refusals) and len(updates.absent) == len(draw.cohort)
        self._misses[_Cause.LATE] += any(why.reason == Dropped.LATE for why in updates.absent.values())
        self._misses[_Cause.SILENT] += bool(silent := withholding(draw, updates))
        if all(self._misses[cause] < limit for cause, limit in _LIMITS.items()):
            return
        stuck = f"Round {self._round} keeps missing its quorum"
        if silent and not refusals:
            raise RunFailedError(f"{stuck}, because stations {ids(silent)} send no update. Lower stations.quorum.")
        if not refusals:
            raise RunFailedError(
                f"{stuck}, because stations answer too late. "
                "Raise stations.deadline_s or set stations.away_s, and resume."
            )
        raise refusals_failure(self._round, updates)


def withholding(draw: Draw, updates: Sum) -> set[int]:
    """Return the stations that withheld without being told to, and so will again."""
    return {station for station, why in updates.absent.items() if why.reason == Dropped.WITHHELD} - set(draw.withheld)


def refusals_failure(round: int, updates: Sum) -> RunFailedError:
    """Return the failure of a round that refusals keep from ever closing."""
    refusals = updates.refusals
    reasons = " or ".join(sorted({updates.absent[station].reason for station in refusals}))
    symptom = f"the updates of stations {ids(refusals)} were {reasons} ({next(iter(refusals.values()))})"
    if updates.refused_for(Refusal.REASON_DIVERGED):
        return DivergedError(round, symptom)
    return RunFailedError(f"Round {round} keeps missing its quorum: {symptom}. See those stations' logs.")
