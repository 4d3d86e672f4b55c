"""Who was asked and is in no sum, and why: in a round's record, and before that record is written."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from fedrs_common.tensors import under
from fedrs_server.aggregation.summation import Sum
from fedrs_server.fleet import FAULTS, Absence, Dropped
from fedrs_server.store.progress import Draw, Record

TRAINING, SCORING = "training", "scoring"


class Dropout(NamedTuple):
    round: int
    station: int
    task: str
    reason: str
    why: str = ""
    """The cause in words, of an answer that was refused or screened."""

    @property
    def is_fault(self) -> bool:
        return self.reason in FAULTS


def attendance(draw: Draw, updates: Sum) -> Record:
    return {"cohort": draw.cohort, **absences(updates, draw.withheld)}


def absences(updates: Sum, withheld: Collection[int] = ()) -> Record:
    """Return what a record says of the stations that are not in a sum."""
    dropped = {}
    for station, absence in sorted(updates.absent.items()):
        # A station that was told to withhold is recorded so, even if its refusal never arrived.
        dropped[str(station)] = str(Dropped.WITHHELD if station in withheld else absence.reason)
    facts: Record = {"dropped": dropped}
    why = {str(station): detail for station, detail in sorted(updates.refusals.items()) if detail}
    return facts | {"why": why} if why else facts


def record_of(draw: Draw, updates: Sum) -> Record:
    """Return all that a round's record says of its cohort and of their sum."""
    metrics = under("metric", updates.total)
    facts: Record = {"loss": float(metrics["loss"] / metrics["images"]) if metrics.get("images") else None}
    facts |= {**attendance(draw, updates), "aggregated": updates.counted, "attempts": draw.earlier}
    optional = {
        "bounded": int(metrics["bounded"]) if "bounded" in metrics else None,
        "capped": updates.capped or None,
        "clipped": updates.clipped,
        "wrapped": updates.wrapped,
    }
    return facts | {key: value for key, value in optional.items() if value is not None}


def dropouts_in(record: Mapping[str, Any]) -> Iterator[Dropout]:
    for attempt in [*record["attempts"], record]:
        yield from _listed(record["round"], TRAINING, attempt["dropped"], attempt.get("why", {}))
    yield from _listed(record["round"], SCORING, record.get("scores_dropped", {}), record.get("scores_refused", {}))


def _listed(round: int, task: str, reasons: Mapping[str, str], causes: Mapping[str, str]) -> Iterator[Dropout]:
    """A standing federation gives a cause and no reason for a station whose earlier statistics still stand."""
    for station, reason in {**dict.fromkeys(causes, str(Dropped.REFUSED)), **reasons}.items():
        yield Dropout(round, int(station), task, reason, causes.get(station, ""))


def _dropout(round: int, station: int, task: str, absence: Absence) -> Dropout:
    return Dropout(round, station, task, str(absence.reason), absence.detail if absence.is_fault else "")


class OpenDropouts:
    """The dropouts that no line of rounds.jsonl has yet, and that none will have if the run ends first.

    The run's thread changes it. Any thread may read `all`, as its lists are replaced and never changed.
    """

    def __init__(self) -> None:
        self._training: list[Dropout] = []
        self._scoring: list[Dropout] = []

    def all(self) -> list[Dropout]:
        return sorted([*self._training, *self._scoring], key=lambda dropout: dropout.round)

    def tried(self, round: int, attempts: list[Record]) -> None:
        """Note the dropouts of every attempt at the round so far."""
        self._training = list(dropouts_in({"round": round, "attempts": attempts, "dropped": {}}))

    def settled(self, round: int, absent: Mapping[int, Absence]) -> None:
        """Note the dropouts of tasks that have ended one by one."""
        self._training = [*self._training, *(_dropout(round, s, TRAINING, why) for s, why in sorted(absent.items()))]

    def scored(self, round: int, scores: Sum) -> None:
        """A station that is asked again is listed once, for its last attempt."""
        earlier = {dropout.station: dropout for dropout in self._scoring}
        latest = {station: _dropout(round, station, SCORING, why) for station, why in scores.absent.items()}
        self._scoring = sorted(dropout for s, dropout in (earlier | latest).items() if s not in scores.counted)

    def close(self) -> Record:
        """Forget them, as the round's record is about to be written. Return what it does not say yet."""
        scoring, self._training, self._scoring = self._scoring, [], []
        facts = {
            "scores_dropped": {str(dropout.station): dropout.reason for dropout in scoring},
            "scores_refused": {str(dropout.station): dropout.why for dropout in scoring if dropout.is_fault},
        }
        return {key: found for key, found in facts.items() if found}
