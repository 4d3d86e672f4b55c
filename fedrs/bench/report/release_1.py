"""The outline of a study that release 1 ran. Its study.json is empty, but its results.md names every setting."""

import re
from collections.abc import Iterator
from pathlib import Path

from fedrs.bench import outline, results, study
from fedrs.bench.outline import Outline, Place
from fedrs.bench.report import tables
from fedrs.bench.report.findings import Row
from fedrs_common.errors import InputError

_GRID = re.compile(r"^## (.*)\n\nSeeds: (\d+)\n\n((?:\|.*\n)+)", re.MULTILINE)
_ENTRY = re.compile(r" ((?:\\.|[^\\|])*) \|")


def outline_of(folder: Path) -> Outline:
    cure = "Run its `fedrs bench` command again, which keeps every cell that is done."
    written = folder / "results.md"
    text = written.read_text(encoding="utf-8", errors="replace") if written.exists() else ""
    cells = []
    for grid, seeds, labels, final in _rows(text):
        row = Row(labels, labels.get("training.algorithm", ""), seeds=int(seeds))
        done = _done(folder, grid, row)
        # The folder also keeps the cells of settings that were changed since, under the same labels.
        if len(done) > row.seeds or tables.FINAL.text(row) != final:
            raise InputError(f"{folder} is from release 1, and its cells are not just those of results.md. {cure}")
        cells += [Place(key, grid, labels, seed, row.method) for key, seed in done]
        cells += [Place("missing", grid, labels, 0, row.method)] * row.missing
    if not cells:
        raise InputError(f"{folder} is from release 1, and has no results.md to say what its cells are. {cure}")
    return Outline(_unescaped(text.partition("\n")[0].removeprefix("# ")), cells)


def _rows(text: str) -> Iterator[tuple[str, str, dict[str, str], str]]:
    for grid, seeds, table in _GRID.findall(text):
        headings, _, *rows = ([*map(_unescaped, _ENTRY.findall(line))] for line in table.splitlines())
        if tables.FINAL.heading in headings:
            axes = headings[: headings.index(tables.FINAL.heading)]
            for row in (row for row in rows if len(row) == len(headings)):
                yield _unescaped(grid), seeds, dict(zip(axes, row, strict=False)), row[len(axes)]


def _done(folder: Path, grid: str, row: Row) -> list[tuple[str, int]]:
    """Give the row its results, and return the key and the seed of each."""
    start, done = study.readable(", ".join([grid, *row.labels.values(), "seed"])), []
    for cell in sorted((folder / outline.CELLS).glob(f"{start}*")):
        named = re.fullmatch(rf"{re.escape(start)}-(\d+)-[0-9a-f]{{8}}", cell.name)
        if named and (result := results.stored(cell)):
            row.results.append(result)
            done.append((cell.name, int(named[1])))
    return done


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text)
