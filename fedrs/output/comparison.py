"""`fedrs report`: reading finished runs, and writing the page that compares them."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fedrs_common import config as configs
from fedrs_common import outputs, storage
from fedrs_common.errors import InputError
from fedrs_server.reports import render
from fedrs_server.reports.comparison import Comparison
from fedrs_server.reports.summary import FORMAT as SUMMARY_FORMAT
from fedrs_server.reports.view import RunView
from fedrs_server.store.run_folder import RunFolder

log = logging.getLogger(__name__)


def write(runs: Sequence[Path], out: Path) -> None:
    outputs.require_free(out, ".html")
    paths = list(dict.fromkeys(run.resolve() for run in runs))
    common = os.path.commonpath([path.parent for path in paths])
    views, warnings = {}, []
    for path in paths:
        name, view = str(path.relative_to(common)), _read(path)
        views[name] = _up_to_its_summary(view)
        if disagreement := _disagreement(name, view):
            warnings.append(disagreement)
        if gap := views[name].gap_in_score:
            warnings.append(f"{name}: {gap}.")
    for warning in warnings:
        log.warning("%s", warning)
    outputs.write_text(out, render.comparison(Comparison(views, warnings)))


def _read(path: Path) -> RunView:
    folder = RunFolder(path)
    if not folder.summary.is_file() or not folder.config.is_file():
        raise InputError(f"{path} is not the folder of a run that has ended: it lacks summary.json or config.toml.")
    summary = storage.read_json(folder.summary, SUMMARY_FORMAT)
    return RunView(configs.load(folder.config), summary, folder.records(), [])


def _up_to_its_summary(view: RunView) -> RunView:
    return replace(view, records=[record for record in view.records if record["round"] <= view.summary["rounds"]])


def _disagreement(name: str, view: RunView) -> str | None:
    """A run that is resumed keeps its old summary until it ends again."""
    summed, recorded = view.summary["rounds"], view.records[-1]["round"] if view.records else 0
    if recorded > summed:
        return (
            f"{name} has gone on to round {recorded} since its summary of round {summed}, and is shown as it was then. "
            "Let it end, or stop it, for a new summary."
        )
    if recorded < summed:
        return f"The summary of {name} is of round {summed}, and its rounds.jsonl and curves end at round {recorded}."
    return None
