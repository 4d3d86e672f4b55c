"""Bytes by station, direction and kind, as sent and as they would be uncompressed."""

import threading
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

EVERYONE = -1


class Direction(StrEnum):
    UP = "up"
    DOWN = "down"


class Kind(StrEnum):
    MODEL = "model"
    UPDATE = "update"
    PATCHES = "patches"
    BACKBONE = "backbone"
    CONTROL = "control"


class Entry(NamedTuple):
    station: int
    direction: str
    kind: str
    sent: int
    raw: int


class Ledger:
    """Running totals, which any thread may add to."""

    def __init__(self, entries: Iterable[Entry] = (), *, pooled: bool = False) -> None:
        """A `pooled` ledger books all but patches to EVERYONE, as a station's traffic shows when it was drawn."""
        self._pooled = pooled
        self._lock = threading.Lock()
        self._totals: dict[tuple[int, str, str], tuple[int, int]] = {}
        for entry in entries:
            self.add(*entry)

    def add(self, station: int, direction: str, kind: str, sent: int, raw: int | None = None) -> None:
        key = (EVERYONE if self._pooled and kind != Kind.PATCHES else station, str(direction), str(kind))
        with self._lock:
            sent_so_far, raw_so_far = self._totals.get(key, (0, 0))
            self._totals[key] = (sent_so_far + sent, raw_so_far + (sent if raw is None else raw))

    def entries(self) -> list[Entry]:
        with self._lock:
            return [Entry(*key, *sizes) for key, sizes in sorted(self._totals.items())]


def growth(before: Iterable[Entry], after: Iterable[Entry]) -> list[Entry]:
    """Return what was added between two readings of a ledger."""
    change = Ledger(after)
    for entry in before:
        change.add(entry.station, entry.direction, entry.kind, -entry.sent, -entry.raw)
    return [entry for entry in change.entries() if entry.sent > 0]


def totals(entries: Iterable[Entry], *, raw: bool = False) -> dict[str, int]:
    """Sum to `up`, `down` and `patches`. Patches are not in `down`, so the three add up to all the traffic."""
    sums = {"up": 0, "down": 0, "patches": 0}
    for entry in entries:
        sums[entry.kind if entry.kind == Kind.PATCHES else entry.direction] += entry.raw if raw else entry.sent
    return sums


def totals_by_station(entries: Iterable[Entry]) -> dict[int, dict[str, int]]:
    grouped: dict[int, list[Entry]] = {}
    for entry in entries:
        grouped.setdefault(entry.station, []).append(entry)
    return {station: totals(own) for station, own in grouped.items()}


def label(station: int) -> str:
    return "all" if station == EVERYONE else str(station)
