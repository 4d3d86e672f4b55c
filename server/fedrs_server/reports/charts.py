"""The geometry of a line chart. A template draws it as SVG, so a page needs no script."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

WIDTH, HEIGHT = 560, 230
LEFT, RIGHT, TOP, BOTTOM = 48, 536, 12, 204
_MOST_POINTS = 600

Point = tuple[float, float]
Label = Callable[[float], str]


class Line(NamedTuple):
    name: str
    points: Sequence[Point]


@dataclass(frozen=True)
class Chart:
    lines: list[Line]
    """In the picture's coordinates."""
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def plain(value: float) -> str:
    return f"{value:g}"


def chart(lines: Sequence[Line], x_label: Label = plain, y_label: Label = plain, x_end: float = 0) -> Chart | None:
    """Both axes start at zero. None if there is nothing to draw."""
    points = [point for line in lines for point in line.points]
    if not points:
        return None
    across = _ticks(max(x_end, *(x for x, _ in points)), smallest_step=1)
    up = _ticks(max(y for _, y in points), smallest_step=1e-9)

    def placed(x: float, y: float) -> Point:
        return round(LEFT + (RIGHT - LEFT) * x / across[-1], 1), round(BOTTOM - (BOTTOM - TOP) * y / up[-1], 1)

    return Chart(
        [Line(name, [placed(*point) for point in _thinned(own)]) for name, own in lines],
        [(placed(x, 0)[0], x_label(x)) for x in across],
        [(placed(0, y)[1], y_label(y)) for y in up],
    )


def _ticks(highest: float, smallest_step: float) -> list[float]:
    rough = max((highest or 1) / 5, smallest_step)
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough * 0.999)
    return [round(step * index, 12) for index in range(max(1, math.ceil(highest / step - 1e-9)) + 1)]


def _thinned(points: Sequence[Point]) -> Sequence[Point]:
    return points[:: -(1 + len(points) // _MOST_POINTS)][::-1]
