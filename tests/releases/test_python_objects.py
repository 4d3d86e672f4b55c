"""A run folder that release 2 began from Python objects, with 2/objects/program.py."""

import runpy
import shutil
import sys
from pathlib import Path

import pytest

import fedrs

FIXTURE = Path(__file__).with_name("2") / "objects"


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the folder knows its code by Python 3.11's bytecode")
def test_it_resumes_with_the_same_objects_and_with_no_others(tmp_path):
    folder, program = shutil.copytree(FIXTURE / "run", tmp_path / "run"), runpy.run_path(str(FIXTURE / "program.py"))
    simulate, first_round = program["simulate"], (folder / "rounds.jsonl").read_text()
    with pytest.raises(fedrs.InputError, match=r"these differ: the test dataset\."):
        simulate(folder, 2, test=program["shades"](21))
    assert [record["round"] for record in simulate(folder, 2).rounds] == [1, 2]
    assert (folder / "rounds.jsonl").read_text().startswith(first_round)
