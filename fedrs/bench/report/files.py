"""The files that `fedrs bench` leaves in a study's folder, and those that `fedrs report` is asked for."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from fedrs.bench import outline, results
from fedrs.bench.outline import Outline
from fedrs.bench.report import curves, events, findings, latex, markdown, page, spreadsheet
from fedrs.bench.report.findings import Findings
from fedrs.migrations import studies
from fedrs_common import outputs
from fedrs_common.errors import InputError
from fedrs_server.reports.charts import plotting
from fedrs_server.store.run_folder import RunFolder

log = logging.getLogger(__name__)

_TEXTS: dict[str, Callable[[Findings], str]] = {".html": page.text, ".tex": latex.text}
ENDINGS = (*_TEXTS, *plotting.SUFFIXES)


def publish(folder: Path, outlined: Outline) -> list[str]:
    """Write a study's tables and curves in its folder, and return the names of those that were written."""
    found, pictures = findings.of_study(folder, outlined), ["curves.png", "curves.pdf"]
    texts = {
        "results.md": markdown.text(found, pictures[0]),
        "results.csv": spreadsheet.text(found),
        "results.tex": latex.text(found),
    }
    studies.set_aside_unrecorded(folder, [*texts, *pictures])
    written = []
    for name in (*texts, *pictures):
        if why := outputs.obstacle(folder / name):  # The cells are done, and one changed table need not stop the rest.
            log.warning("%s. For today's results, move it and run the command again", why)
            continue
        if name in texts:
            outputs.write_text(folder / name, texts[name])
        else:
            curves.write(found, folder / name)
        written.append(name)
    return written


def is_page_of_runs(folders: Sequence[Path], out: Path, grids: Sequence[str]) -> bool:
    """Whether a page on runs is asked for. It has its own writer, which also compares bytes and settings."""
    return not _study_among(folders, grids) and out.suffix.lower() == ".html"


def write(folders: Sequence[Path], out: Path, grids: Sequence[str]) -> str:
    """Write what the suffix of `out` asks for. Return a sentence if the study is unfinished."""
    outputs.require_free(out, *ENDINGS)
    study, suffix = _study_among(folders, grids), out.suffix.lower()
    found = _findings(study, outline.read(study), grids) if study else findings.of_runs(folders)
    if suffix in _TEXTS:
        outputs.write_text(out, _TEXTS[suffix](found))
    else:
        curves.write(found, out)
    return found.unfinished


def write_events(folders: Sequence[Path], out: Path, grids: Sequence[str]) -> str:
    """Write TensorBoard's events, also of runs under way. Return a sentence if the study is unfinished."""
    outputs.require_folder(out, "--tensorboard")
    if study := _study_among(folders, grids):
        outlined = outline.read(study)
        found = _findings(study, outlined, grids)
        runs, unfinished = list(_rounds_of_cells(study, outlined, found)), found.unfinished
    else:
        runs, unfinished = [(Path(name).parts, run.records()) for name, run in findings.named_runs(folders).items()], ""
    if not any(records for _, records in runs):
        raise InputError("No round has ended yet, so there is nothing for TensorBoard. Try again later.")
    events.write([(name, records) for name, records in runs if records], out)
    return unfinished


def _study_among(folders: Sequence[Path], grids: Sequence[str]) -> Path | None:
    study = next((folder for folder in folders if (folder / outline.FILE).is_file()), None)
    if study and len(folders) > 1:
        raise InputError(f"{study} is a study, which is reported by itself. Name it alone, or name runs in its cells/.")
    if grids and not study:
        raise InputError(f"--grid chooses a part of a study, and {folders[0]} is not a study's folder. Remove it.")
    return study


def _findings(study: Path, outlined: Outline, grids: Sequence[str]) -> Findings:
    found = findings.of_study(study, outlined)
    return found.only(grids) if grids else found


def _rounds_of_cells(study: Path, outlined: Outline, found: Findings) -> Iterator[tuple[Sequence[str], events.Rounds]]:
    for cell in (cell for cell in outlined.cells if cell.grid in found.grids):
        folder = study / outline.CELLS / cell.key
        records = RunFolder(folder).records()
        if not records and (result := results.stored(folder)):  # It ran on another machine, and only this came back.
            key, _ = results.headline(result["summary"])
            records = [{"round": number, key: score} for number, score in result["curve"]]
        yield (cell.grid, *cell.labels.values(), f"seed {cell.seed}"), records
