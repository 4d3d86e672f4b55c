"""A study's folder that release 1 wrote, with `fedrs bench study.toml --data sample --out folder`.

Of its cells, only the results and the rounds are kept. One cell failed.
"""

import csv
import io
import shutil
from pathlib import Path

import pytest

from fedrs.bench import outline, study
from fedrs.bench.report import files, findings, spreadsheet
from fedrs_common.errors import InputError

FIXTURE = Path(__file__).with_name("1") / "study"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURE / "folder", tmp_path / "folder")


@pytest.mark.parametrize("has_study_file", [True, False])
def test_its_cells_give_every_column_of_its_table_again(folder, has_study_file):
    loaded = study.load(str(FIXTURE / "study.toml"), "sample", [])
    found = findings.of_study(folder, outline.of(loaded) if has_study_file else outline.read(folder))
    assert found.title == "Rates & <methods>"
    then = list(csv.DictReader(io.StringIO((folder / "results.csv").read_text())))
    now = list(csv.DictReader(io.StringIO(spreadsheet.text(found))))
    assert [list(row.items())[: len(then[0])] for row in now] == [list(row.items()) for row in then]


@pytest.mark.slow
def test_it_is_reported_as_it_is(folder, tmp_path):
    assert "1 of the 5 cells" in files.write([folder], tmp_path / "tables.tex", [])
    assert files.write([folder], tmp_path / "curves.svg", [])
    assert (folder / outline.FILE).read_bytes() == (FIXTURE / "folder" / outline.FILE).read_bytes()
    assert r"{[}prox{]} & 0.1 & 18.8 $\pm$ 8.8" in (tmp_path / "tables.tex").read_text()


def test_a_cell_of_other_settings_is_never_taken_for_one_of_its_own(folder, tmp_path):
    (cell,) = folder.glob("cells/*fedavg*seed-0*")
    shutil.copytree(cell, cell.with_name(cell.name[:-8] + "0" * 8))
    with pytest.raises(InputError, match="Run its `fedrs bench` command again"):
        files.write([folder], tmp_path / "tables.tex", [])


def test_its_command_keeps_the_finished_cells_and_writes_todays_outline(processes, folder):
    (folder / "results.md").unlink()
    with pytest.raises(InputError, match=r"has no results\.md"):
        outline.read(folder)
    finished = {file: file.read_bytes() for file in folder.glob("cells/*/*")}
    again = processes.start("fedrs", "bench", FIXTURE / "study.toml", "--data", "sample", "--out", folder)
    again.says("5 cells, of which 4 are done")
    again.wait()
    assert {file: file.read_bytes() for file in finished} == finished
    assert [cell.method for cell in outline.read(folder).cells] == [*["fedavg"] * 2, *["fedprox"] * 2, "fedavg"]


def test_a_run_whose_summary_names_no_task_is_drawn_by_its_accuracy():
    (row,) = findings.of_runs([FIXTURE.with_name("finished")]).grids["Runs"]
    assert row.results[0]["curve"][-1] == [6, row.results[0]["summary"]["accuracy"]]
