"""A picture of which classes and which source each station holds."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from fedrs_server.reports import charts
from fedrs_server.reports.charts import plotting


def stations(splits: Mapping[str, Sequence[Mapping[str, Any]]], classes: Sequence[str], path: Path) -> None:
    with plotting.figure(path, 12, 1 + 2.8 * len(splits)) as figure:
        panels = figure.subplots(len(splits), squeeze=False)[:, 0]
        for axes, (split, held) in zip(panels, splits.items(), strict=True):
            bars = plotting.stacked_bars(axes, [[own["classes"].get(name, 0) for name in classes] for own in held])
            for index, blocks in enumerate(bars):
                blocks.set_hatch("////" if index // len(charts.COLOURS) % 2 else "")
            axes.set_ylabel(f"{split}: images")
            _mark_sources(axes, [station["source"] for station in held])
        panels[-1].set_xlabel("station")
        figure.legend(bars, classes, loc="outside right upper", ncols=1 + len(classes) // 22)


def _mark_sources(axes: Any, sources: Sequence[str]) -> None:
    first = 0
    for number, (source, run) in enumerate(groupby(sources)):
        last = first + len(list(run))
        axes.axvspan(first - 0.5, last - 0.5, color="#e9edf2" if number % 2 else "white", zorder=0)
        height = 1.02 + 0.07 * (number % 2)  # Neighbours take turns, as a source may have only one station.
        axes.text((first + last - 1) / 2, height, source, ha="center", size=8, transform=axes.get_xaxis_transform())
        first = last
