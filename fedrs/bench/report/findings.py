"""The results of a study or of some runs, gathered into grids of rows."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fedrs.bench import outline, results
from fedrs.bench.outline import Outline
from fedrs.bench.papers import Quote
from fedrs.bench.results import Result
from fedrs.migrations import summaries
from fedrs_common import storage
from fedrs_common.config import layers
from fedrs_common.errors import InputError, quoted, suggestion
from fedrs_server.reports.summary import FORMAT as SUMMARY_FORMAT
from fedrs_server.store.run_folder import RunFolder


@dataclass
class Row:
    """The runs of one setting, one for each seed."""

    labels: dict[str, str]
    method: str
    quotes: Sequence[Quote] = ()
    results: list[Result] = field(default_factory=list)
    seeds: int = 0

    @property
    def missing(self) -> int:
        return self.seeds - len(self.results)

    @property
    def note(self) -> str:
        counts = {"missing": self.missing, "diverged": sum(map(has_diverged, self.results))}
        return ", ".join(f"{count} of {self.seeds} {what}" for what, count in counts.items() if count)


@dataclass(frozen=True)
class Findings:
    title: str
    grids: dict[str, list[Row]]

    @property
    def unfinished(self) -> str:
        """A sentence that says how many cells have no result. It is empty if all have one."""
        rows = [row for grid in self.grids.values() for row in grid]
        missing, cells = sum(row.missing for row in rows), sum(row.seeds for row in rows)
        return f"Unfinished: there is no result for {missing} of the {cells} cells." if missing else ""

    def only(self, names: Sequence[str]) -> "Findings":
        for name in names:
            if name not in self.grids:
                known = ", ".join(map(repr, self.grids))
                raise InputError(f"There is no grid {quoted(name)}.{suggestion(name, self.grids)} There are: {known}.")
        return replace(self, grids={name: self.grids[name] for name in names})


def has_diverged(result: Result) -> bool:
    return bool(result["summary"]["outcome"] == "diverged")


def of_study(folder: Path, outlined: Outline) -> Findings:
    grids: dict[str, dict[tuple[str, ...], Row]] = {}
    for cell in outlined.cells:
        rows = grids.setdefault(cell.grid, {})
        row = rows.setdefault(tuple(cell.labels.values()), Row(cell.labels, cell.method, cell.quotes))
        row.seeds += 1
        if result := results.stored(folder / outline.CELLS / cell.key):
            row.results.append(result)
    return Findings(outlined.title, {name: list(rows.values()) for name, rows in grids.items()})


def named_runs(paths: Sequence[Path]) -> dict[str, RunFolder]:
    """Name each run by as much of its path as tells it from the others."""
    resolved = [path.resolve() for path in paths]
    common = os.path.commonpath([path.parent for path in resolved])
    for path in resolved:
        if not RunFolder(path).config.is_file():
            raise InputError(f"{path} is not the folder of a run or of a study. Name the --out of one.")
    return {str(path.relative_to(common)): RunFolder(path) for path in resolved}


def of_runs(paths: Sequence[Path]) -> Findings:
    rows = []
    for name, folder in named_runs(paths).items():
        if not folder.summary.is_file():
            raise InputError(f"The run in {folder.path} has not ended: it lacks summary.json. Let it end first.")
        summary = storage.read_json(folder.summary, SUMMARY_FORMAT)
        summaries.upgrade(summary)
        records = folder.records()
        if records and records[-1]["round"] > summary["rounds"]:
            raise InputError(f"The run in {folder.path} has gone on since its summary. Let it end first, or stop it.")
        result = {"summary": summary, "curve": results.curve(summary, records), "scene_bytes": {}}
        method = layers.read_toml(folder.config).get("training", {}).get("algorithm", "")
        rows.append(Row({"run": name}, method, results=[result], seeds=1))
    return Findings("Runs", {"Runs": rows})
