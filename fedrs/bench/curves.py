"""A study's accuracy by round: a line for each value of a grid's last axis, and a panel for the rest."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.ticker import MaxNLocator

from fedrs.bench.tables import Row
from fedrs.output import plotting

_COLUMNS = 3
_MOST_PANELS = 60


def write(by_grid: Mapping[str, Sequence[Row]], path: Path) -> None:
    panels = defaultdict[str, list[tuple[str, Row]]](list)
    for name, rows in by_grid.items():
        for row in rows:
            *others, (axis, last) = list(row.labels.items()) or [("", name)]
            panels[", ".join([name, *(_named(*other) for other in others)])].append((_named(axis, last), row))
    shown = list(panels.items())[:_MOST_PANELS]
    labels = list(dict.fromkeys(label for _, lines in shown for label, _ in lines))
    columns = 2 if len(shown) == 4 else min(_COLUMNS, len(shown))
    down = -(-len(shown) // columns)
    with plotting.figure(path, 1.6 + 3.3 * columns, max(3.4, 2.4 * down)) as figure:
        marks: dict[str, Any] = {}
        for place, (title, lines) in enumerate(shown, 1):
            axes = figure.add_subplot(down, columns, place, xlabel="round", ylabel="accuracy, %")
            axes.set_title(title, size=9)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            axes.grid(color="#e4e7eb")
            marks |= {label: _line(axes, row, plotting.colour(labels.index(label))) for label, row in lines}
        figure.legend(marks.values(), list(marks), loc="outside right upper")


def _named(axis: str, label: str) -> str:
    """A bare number says little."""
    return f"{axis.rpartition('.')[2]} {label}" if label[:1].isdecimal() else label


def _line(axes: Any, row: Row, colour: str) -> Any:
    """The mean over seeds, in a band from the lowest to the highest. A run of one round is a level."""
    scores = defaultdict[int, list[float]](list)
    for number, accuracy in (point for result in row.results for point in result["curve"]):
        scores[number].append(100 * accuracy)
    rounds = sorted(scores)
    if len(rounds) == 1:
        return axes.axhline(fmean(scores[rounds[0]]), color=colour, linewidth=1.3, linestyle="--")
    low, high, mean = ([summary(scores[number]) for number in rounds] for summary in (min, max, fmean))
    axes.fill_between(rounds, low, high, color=colour, alpha=0.12, linewidth=0)
    return axes.plot(rounds, mean, color=colour, linewidth=1.3)[0]
