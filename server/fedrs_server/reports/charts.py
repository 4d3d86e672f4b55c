"""The geometry of a line chart. It is in percent, so that a chart fits any screen and its labels keep their size."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fedrs_server.reports import wording

_MOST_POINTS = 600
_MOST_STEPS = 5

Point = tuple[float, float]


class Line(NamedTuple):
    name: str
    points: Sequence[Point]


class Axis(NamedTuple):
    ticks: Callable[[float, float], list[float]]
    """From the lowest value and the highest. The first tick and the last are the axis's ends."""
    label: Callable[[float], str] = "{:g}".format
    scale: Callable[[float], float] = float


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[Line]
    """In percent from the top left corner. Empty if there is nothing to draw."""
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def even_ticks(lowest: float, highest: float, smallest_step: float = 1e-9) -> list[float]:
    rough = max((highest - lowest or highest or 1) / _MOST_STEPS, smallest_step)
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough * 0.999)
    last = max(1, math.ceil(highest / step - 1e-9))
    first = min(last - 1, math.floor(lowest / step + 1e-9))
    return [round(step * index, 12) for index in range(first, last + 1)]


def _logarithmic_ticks(lowest: float, highest: float) -> list[float]:
    powers = range(math.floor(math.log10(lowest)), math.floor(math.log10(highest)) + 2)
    for factors in ((1, 2, 5), (1, 3), (1,)):
        ladder = [factor * 10.0**power for power in powers for factor in factors]
        first = max(tick for tick in ladder if tick <= lowest)
        last = min(tick for tick in ladder if tick >= highest and tick > first)
        ticks = [tick for tick in ladder if first <= tick <= last]
        if len(ticks) <= _MOST_STEPS + 1:
            break
    return ticks


def _percent(fraction: float) -> str:
    return f"{100 * fraction:g}%"


def counts(up_to: float = 0) -> Axis:
    return Axis(lambda _, highest: even_ticks(0, max(highest, up_to), smallest_step=1), "{:,.0f}".format)


AMOUNTS = Axis(lambda _, highest: even_ticks(0, highest))
SHARES = AMOUNTS._replace(label=_percent)
CLOSE_SHARES = Axis(lambda lowest, highest: even_ticks(lowest, highest, smallest_step=0.01), _percent)
"""It does not start at zero, so that runs which differ by a little can be told apart."""
BYTES = Axis(_logarithmic_ticks, lambda count: wording.size(count).replace(".0 ", " "), math.log10)


def chart(title: str, lines: Sequence[Line], x: Axis, y: Axis) -> Chart:
    points = [point for line in lines for point in line.points]
    if not points:
        return Chart(title, [], [], [])
    xs, ys = zip(*points, strict=True)
    across, up = x.ticks(min(xs), max(xs)), y.ticks(min(ys), max(ys))
    left, top = _placing(x, across[0], across[-1]), _placing(y, up[-1], up[0])
    return Chart(
        title,
        [Line(name, [(left(a), top(b)) for a, b in _thinned(own)]) for name, own in lines],
        [(left(tick), x.label(tick)) for tick in across],
        [(top(tick), y.label(tick)) for tick in up],
    )


def _placing(axis: Axis, start: float, end: float) -> Callable[[float], float]:
    origin, length = axis.scale(start), axis.scale(end) - axis.scale(start)
    return lambda value: round(abs(100 * (axis.scale(value) - origin) / length), 2)


def _thinned(points: Sequence[Point]) -> Sequence[Point]:
    return points[:: -(1 + len(points) // _MOST_POINTS)][::-1]
