"""Whose answers a run has refused or screened, and why."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from fedrs_server.run.attendance import Dropout


class Fault(NamedTuple):
    station: int
    reason: str
    why: str
    """The cause of the station's latest fault, in words."""
    times: int
    last_round: int


def of(dropouts: Iterable[Dropout]) -> list[Fault]:
    found: dict[int, Fault] = {}
    for dropout in (dropout for dropout in dropouts if dropout.is_fault):
        station = dropout.station
        times = found[station].times if station in found else 0
        found[station] = Fault(station, dropout.reason, dropout.why, times + 1, dropout.round)
    return sorted(found.values())


def for_summary(faults: Iterable[Fault]) -> dict[str, dict[str, Any]]:
    return {str(fault.station): dict(zip(Fault._fields[1:], fault[1:], strict=True)) for fault in faults}
