"""Studies that earlier releases ran. Release 1's study.json is empty, but its results.md names every setting."""

import logging
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, stdev

from fedrs_common import outputs, storage
from fedrs_common.errors import InputError
from fedrs_common.storage import Stored

log = logging.getLogger(__name__)

_GRID = re.compile(r"^## (.*)\n\nSeeds: (\d+)\n\n((?:\|.*\n)+)", re.MULTILINE)
_ENTRY = re.compile(r" ((?:\\.|[^\\|])*) \|")
_FINAL = "Final accuracy, %"
_CURE = "Run its `fedrs bench` command again, which keeps every cell that is done."


def upgraded(outline: Stored, folder: Path) -> Stored:
    if outline.format > 1:
        return outline
    written = folder / "results.md"
    text = written.read_text(encoding="utf-8", errors="replace") if written.exists() else ""
    cells = []
    for grid, seeds, labels, final in _rows(text):
        done = _done(folder, grid, labels)
        # The folder also keeps the cells of settings that were changed since, under the same labels.
        if len(done) > seeds or _final_text([*done], seeds) != final:
            raise InputError(f"{folder} is from release 1, and its cells are not just those of results.md. {_CURE}")
        row = {"grid": grid, "labels": labels, "method": labels.get("training.algorithm", "")}
        cells += [row | {"key": cell.name, "seed": seed} for cell, seed in done.items()]
        cells += [row | {"key": "missing", "seed": 0}] * (seeds - len(done))
    if not cells:
        raise InputError(f"{folder} is from release 1, and has no results.md to say what its cells are. {_CURE}")
    return Stored({"title": _unescaped(text.partition("\n")[0].removeprefix("# ")), "cells": cells}, 2, outline.source)


def set_aside_unrecorded(folder: Path, names: Sequence[str]) -> None:
    """Releases 1 and 2 kept no record of a study's tables, so nobody can tell whether they were edited."""
    found = [folder / name for name in names if (folder / name).exists()]
    if found and not (folder / outputs.LIST).exists():
        aside = Path(tempfile.mkdtemp(prefix="earlier-results-", dir=folder))
        aside.chmod(folder.stat().st_mode)
        for file in found:
            file.rename(aside / file.name)
        log.info("The tables and curves that this folder had are now in %s", aside)


def _rows(text: str) -> Iterator[tuple[str, int, dict[str, str], str]]:
    """Yield each row's grid, number of seeds, labels and final accuracy."""
    for grid, seeds, table in _GRID.findall(text):
        headings, _, *rows = ([*map(_unescaped, _ENTRY.findall(line))] for line in table.splitlines())
        if _FINAL in headings:
            axes = headings[: headings.index(_FINAL)]
            for row in (row for row in rows if len(row) == len(headings)):
                yield _unescaped(grid), int(seeds), dict(zip(axes, row, strict=False)), row[len(axes)]


def _done(folder: Path, grid: str, labels: dict[str, str]) -> dict[Path, int]:
    """Return the folders of a row's finished cells, each with its seed."""
    start = re.sub(r"[^a-z0-9.]+", "-", ", ".join([grid, *labels.values(), "seed"]).lower()).strip("-.")[:80]
    cells = (result.parent for result in sorted(folder.glob(f"cells/{start}*/cell.json")))
    named = {cell: re.fullmatch(rf"{re.escape(start)}-(\d+)-[0-9a-f]{{8}}", cell.name) for cell in cells}
    return {cell: int(match[1]) for cell, match in named.items() if match}


def _final_text(cells: list[Path], seeds: int) -> str:
    """Return what release 1 wrote in results.md as the final accuracy of these cells."""
    summaries = [storage.read_json(cell / "cell.json", 1)["summary"] for cell in cells]
    scores = [summary["accuracy"] / 0.01 for summary in summaries if summary["accuracy"] is not None]
    counts = {"missing": seeds - len(cells), "diverged": sum(own["outcome"] == "diverged" for own in summaries)}
    note = ", ".join(f"{count} of {seeds} {what}" for what, count in counts.items() if count)
    parts = (scores and f"{fmean(scores):.1f}", scores[1:] and f"± {stdev(scores):.1f}", note and f"({note})")
    return " ".join(str(part) for part in parts if part)


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text)
