"""A contact plan: when each station is online, and how fast its link is then."""

import bisect
import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fedrs_common import csv_files
from fedrs_common.errors import InputError
from fedrs_common.process.logs import ids

_COLUMNS = ("station", "start_s", "end_s", "bytes_per_s")
_EXPECTED = f"A contact plan has the columns {', '.join(_COLUMNS)}."
_NUMBER = re.compile(r"[0-9]+([.,][0-9]+)?(e[+-]?[0-9]+)?", re.IGNORECASE)
# A spreadsheet writes 1,200 or 1.200 for a thousand and two hundred, or for one and a fifth, by its language.
_AMBIGUOUS = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}")
_LARGEST = 1e15
_PROBLEMS_SHOWN = 10
_PARTS_OF_A_BYTE = 2**20
"""Running totals are whole numbers of these, since in floats a fast contact would swallow the slow ones after it."""


class Window(NamedTuple):
    start_s: float
    end_s: float
    bytes_per_s: float
    line: int


def _parts(window: Window, until: float) -> int:
    return round(max(0, until - window.start_s) * window.bytes_per_s * _PARTS_OF_A_BYTE)


class Contacts:
    """One station's windows, in order."""

    def __init__(self, windows: Sequence[Window]) -> None:
        self.windows = windows
        self._ends = [window.end_s for window in windows]
        self._before = [0, *itertools.accumulate(_parts(window, window.end_s) for window in windows)]

    def _carried(self, time: float) -> int:
        """Return how much its contacts can have carried by then, in parts of a byte."""
        place = bisect.bisect_right(self._ends, time)
        return self._before[place] + (_parts(self.windows[place], time) if place < len(self.windows) else 0)

    def silence(self, time: float) -> float | None:
        """How long it has been offline. None if it is online, and infinite before its first contact."""
        place = bisect.bisect_right(self._ends, time)
        if place < len(self.windows) and self.windows[place].start_s <= time:
            return None
        return time - self._ends[place - 1] if place else math.inf

    def after_moving(self, size: float, time: float) -> float:
        """When a transfer that may begin at `time` is done. Infinite if the contacts that are left are too few."""
        first = bisect.bisect_right(self._ends, time)
        total = self._carried(time) + round(size * _PARTS_OF_A_BYTE)
        last = bisect.bisect_left(self._before, total, lo=first + 1) - 1
        if last == len(self.windows):
            return math.inf
        window = self.windows[last]
        rest = size if last == first else (total - self._before[last]) / _PARTS_OF_A_BYTE
        return max(time, window.start_s) + rest / window.bytes_per_s

    def room(self, begin: float, end: float = math.inf) -> float:
        """The bytes that can move between two times."""
        return max(0, self._carried(end) - self._carried(begin)) / _PARTS_OF_A_BYTE

    @property
    def lines(self) -> str:
        return f"line{'s' * (len(self.windows) > 1)} {ids([window.line for window in self.windows])}"


def read(path: Path, stations: int, encoding: str) -> dict[int, Contacts]:
    header, rows = csv_files.read_table(
        path,
        encoding,
        known_headings=lambda cells: len(set(_names(cells)).intersection(_COLUMNS)),
        if_unusable=_EXPECTED,
        if_too_large="Plan a shorter time.",
    )
    names = _names(header.cells if header else [])
    if odd := next((name for name in _COLUMNS if names.count(name) != 1), None):
        raise InputError(f"{path} cannot be used: it needs exactly one column called {odd}. {_EXPECTED}")
    places = [names.index(name) for name in _COLUMNS]
    windows: dict[int, list[Window]] = {station: [] for station in range(stations)}
    problems: list[tuple[int, str]] = []
    cells = (row.cell(place) for row in rows for place in places)
    plain = [cell for cell in cells if _NUMBER.fullmatch(cell) and not _AMBIGUOUS.fullmatch(cell)]
    decimal_marks = [mark for mark in ".," if any(mark in cell for cell in plain)]
    for row in rows:
        try:
            if any(row.cells[len(names) :]):
                raise ValueError("it has more cells than the header. Write numbers with no separator of thousands")
            station, window = _parsed(row, places, stations, decimal_marks)
            windows[station].append(window)
        except ValueError as problem:
            problems.append((row.line, str(problem)))
    for station, own in windows.items():
        own.sort()
        clashes = ((first, second) for first, second in itertools.pairwise(own) if second.start_s < first.end_s)
        problems += [(b.line, f"station {station}'s contact overlaps that of line {a.line}") for a, b in clashes]
    if problems:
        shown = "; ".join(f"line {line}: {problem}" for line, problem in sorted(problems)[:_PROBLEMS_SHOWN])
        more = f"; and {len(problems) - _PROBLEMS_SHOWN} more" if len(problems) > _PROBLEMS_SHOWN else ""
        raise InputError(f"{path} cannot be used: {shown}{more}. Correct those lines.")
    if never := [station for station, own in windows.items() if not own]:
        raise InputError(f"{path} gives stations {ids(never)} no contact. Add theirs, or lower stations.count.")
    return {station: Contacts(own) for station, own in windows.items()}


def _names(header: list[str]) -> list[str]:
    return [re.sub(r"[\s_-]+", "_", name.casefold()) for name in header]


def _parsed(row: csv_files.Row, places: Sequence[int], stations: int, decimal_marks: list[str]) -> tuple[int, Window]:
    named = zip(_COLUMNS, map(row.cell, places), strict=True)
    station, start, end, rate = (_number(column, cell, decimal_marks) for column, cell in named)
    if not station.is_integer() or station >= stations:
        raise ValueError(f"there is no station {station:g}, as ids run from 0 to {stations - 1}")
    if end <= start:
        raise ValueError("end_s is not after start_s")
    if rate == 0:
        raise ValueError("bytes_per_s is 0")
    return int(station), Window(start, end, rate, row.line)


def _number(column: str, cell: str, decimal_marks: list[str]) -> float:
    """`decimal_marks` are those that other cells show to be so."""
    if (ambiguous := _AMBIGUOUS.fullmatch(cell)) and ambiguous[1] not in decimal_marks:
        raise ValueError(f"{column} is {cell!r}, whose mark may part thousands or decimals. Write it without")
    number = float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else math.nan
    if not number <= _LARGEST:
        raise ValueError(f"{column} is {cell[:40]!r}, and must be a plain number from 0 to {_LARGEST:g}")
    return number
