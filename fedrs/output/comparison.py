"""`fedrs report`: reading finished runs, and writing the page that compares them."""

import os
from collections.abc import Sequence
from pathlib import Path

from fedrs_common import config as configs
from fedrs_common import storage
from fedrs_common.errors import InputError
from fedrs_server.reports import render
from fedrs_server.reports.summary import FORMAT as SUMMARY_FORMAT
from fedrs_server.reports.view import RunView
from fedrs_server.store.run_folder import RunFolder


def write(runs: Sequence[Path], out: Path) -> None:
    if out.exists() and render.COMPARISON_MARK.encode() not in out.read_bytes()[:1000]:
        raise InputError(f"{out} exists and is not a comparison, so it is left as it is. Choose another --out.")
    paths = list(dict.fromkeys(run.resolve() for run in runs))
    common = os.path.commonpath([path.parent for path in paths])
    storage.write_text(out, render.comparison({str(path.relative_to(common)): _read(path) for path in paths}))


def _read(path: Path) -> RunView:
    folder = RunFolder(path)
    if not folder.summary.is_file() or not folder.config.is_file():
        raise InputError(f"{path} is not the folder of a run that has ended: it lacks summary.json or config.toml.")
    summary = storage.read_json(folder.summary, SUMMARY_FORMAT)
    return RunView(configs.load(folder.config), summary, folder.records(), [])
