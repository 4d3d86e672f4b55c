"""Whose answers a run has refused or screened, and why."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fedrs_server.fleet import Dropped


class Fault(NamedTuple):
    station: int
    reason: str
    why: str
    """The last time."""
    times: int
    last_round: int


def of(records: Sequence[Mapping[str, Any]]) -> list[Fault]:
    found: dict[int, Fault] = {}
    for record in records:
        for station, reason, why in _in_round(record):
            times = found[station].times if station in found else 0
            found[station] = Fault(station, reason, why, times + 1, record["round"])
    return sorted(found.values())


def _in_round(record: Mapping[str, Any]) -> Iterator[tuple[int, str, str]]:
    for attempt in [*record["attempts"], record]:
        for station, why in attempt.get("why", {}).items():
            yield int(station), attempt["dropped"].get(station, Dropped.REFUSED), why
    yield from ((int(station), Dropped.REFUSED, why) for station, why in record.get("scores_refused", {}).items())


def for_summary(records: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    return {str(fault.station): dict(zip(Fault._fields[1:], fault[1:], strict=True)) for fault in of(records)}
