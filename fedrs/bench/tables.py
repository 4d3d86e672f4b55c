"""A study's results as Markdown and CSV, each figure a mean and a deviation over seeds."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from fedrs.bench.cells import Result
from fedrs.bench.study import Study
from fedrs.predict.predictions import as_text
from fedrs_common import storage
from fedrs_common.process.logs import printable


class _Measure(NamedTuple):
    column: str
    heading: str
    unit: float
    """What the heading's unit is in that of the column."""
    take: Callable[[Result], float | None]


_MEASURES = [
    _Measure("accuracy", "Final accuracy, %", 0.01, lambda r: r["summary"]["accuracy"]),
    _Measure("best_of_rounds", "Best of rounds, %", 0.01, lambda r: r["summary"]["best_accuracy"]),
    _Measure(
        "accuracy_t_b",
        "Final on T_B, %",
        0.01,
        lambda r: r["summary"].get("test_sets", {}).get("T_B", {}).get("accuracy"),
    ),
    _Measure("bytes", "MB up and down", 1e6, lambda r: r["summary"]["bytes"]["up"] + r["summary"]["bytes"]["down"]),
    _Measure("scene_bytes", "kB a scene, as sent", 1e3, lambda r: r["scene_bytes"].get("sent")),
    _Measure("scene_bytes_raw", "kB a scene, raw pixels", 1e3, lambda r: r["scene_bytes"].get("raw")),
    _Measure("scene_bytes_jpeg", "kB a scene, whole JPEG", 1e3, lambda r: r["scene_bytes"].get("jpeg")),
    _Measure("epsilon", "Epsilon", 1, lambda r: r["summary"].get("epsilon")),
]
_PREAMBLE = (
    "Each figure is the mean over seeds, ± the sample standard deviation. Final accuracy is that of the last round. "
    "Best of rounds picks the best scored round by the test set itself, as FedRS-Bench does, and so is optimistic."
)


@dataclass
class Row:
    """The runs of one setting, one for each seed."""

    labels: dict[str, str]
    results: list[Result]
    seeds: int = 0

    def values(self, measure: _Measure) -> list[float]:
        return [value for result in self.results if (value := measure.take(result)) is not None]

    @property
    def note(self) -> str:
        diverged = sum(result["summary"]["outcome"] == "diverged" for result in self.results)
        counts = {"missing": self.seeds - len(self.results), "diverged": diverged}
        return ", ".join(f"{count} of {self.seeds} {what}" for what, count in counts.items() if count)

    def text(self, measure: _Measure) -> str:
        values = [value / measure.unit for value in self.values(measure)]
        text = f"{fmean(values):.1f}" if values else ""
        text += f" ± {stdev(values):.1f}" if len(values) > 1 and (measure.unit < 1 or stdev(values) >= 0.05) else ""
        return f"{text} ({self.note})".strip() if self.note and measure is _MEASURES[0] else text


def grids(study: Study, results: Mapping[str, Result]) -> dict[str, list[Row]]:
    rows: dict[str, dict[tuple[str, ...], Row]] = {}
    for cell in study.cells:
        row = rows.setdefault(cell.grid, {}).setdefault(tuple(cell.labels.values()), Row(cell.labels, []))
        row.seeds += 1
        row.results += [results[cell.key]] if cell.key in results else []
    return {name: list(grid.values()) for name, grid in rows.items()}


def write(title: str, by_grid: Mapping[str, Sequence[Row]], out: Path) -> None:
    lines = [f"# {_escaped(title)}", "", _PREAMBLE]
    for name, rows in by_grid.items():
        measures = [m for m in _MEASURES if m is _MEASURES[0] or any(row.values(m) for row in rows)]
        lines += ["", f"## {_escaped(name)}", "", f"Seeds: {rows[0].seeds}", ""]
        headings = [*rows[0].labels, *(measure.heading for measure in measures)]
        lines += _table(headings, [[*row.labels.values(), *map(row.text, measures)] for row in rows])
        if len(rows[0].labels) > 1:
            lines += ["", *_pivoted(rows)]
    storage.write_text(out / "results.md", "\n".join([*lines, "", "![Accuracy by round](curves.png)", ""]))
    _write_csv(by_grid, out / "results.csv")


def _pivoted(rows: Sequence[Row]) -> Iterator[str]:
    """The final accuracy again, with the last axis across."""
    *down, across = rows[0].labels
    lines: dict[tuple[str, ...], list[str]] = {}
    for row in rows:
        lines.setdefault(tuple(row.labels[axis] for axis in down), []).append(row.text(_MEASURES[0]))
    yield from [f"{_MEASURES[0].heading}, by {_escaped(across)}:", ""]
    columns = dict.fromkeys(row.labels[across] for row in rows)
    yield from _table([*down, *columns], [[*labels, *texts] for labels, texts in lines.items()])


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    first, *rest = (f"| {' | '.join(map(_escaped, cells))} |" for cells in [headings, *rows])
    return [first, "|---" * len(headings) + "|", *rest]


def _escaped(text: str) -> str:
    return re.sub(r"[\\|<>\[\]*`&]", r"\\\g<0>", printable(text))


def _write_csv(by_grid: Mapping[str, Sequence[Row]], path: Path) -> None:
    axes = list(dict.fromkeys(axis for rows in by_grid.values() for axis in rows[0].labels))
    figures = [f"{measure.column}_{part}" for measure in _MEASURES for part in ("mean", "sd")]
    with storage.replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["grid", *map(as_text, axes), "runs", "note", *figures])
        for name, row in ((name, row) for name, rows in by_grid.items() for row in rows):
            cells = [*map(as_text, [name, *(row.labels.get(axis, "") for axis in axes)]), len(row.results), row.note]
            for values in map(row.values, _MEASURES):
                cells += [f"{fmean(values):.10g}" if values else "", f"{stdev(values):.6g}" if len(values) > 1 else ""]
            table.writerow(cells)
