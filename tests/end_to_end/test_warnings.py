"""Warnings that bear on a result reach the terminal, the summary and the report, each once, from any process."""

import json
import logging
import subprocess
import sys

import pytest

from fedrs_common.process import run_warnings
from tests.support import images
from tests.support.processes import PLAIN

SETTINGS = (
    "model.name=cnn",
    "training.algorithm=fedavg",
    "training.rounds=1",
    "stations.count=2",
    "data.image_size=16",
)
PLUG_IN = """
import logging

from fedrs_common.algorithms.fedavg import FedAvg


class Doubts(FedAvg):
    def contribute(self, state, memory, site):
        if state.round and site.size > 1:
            logging.getLogger("fedrs_common.algorithms").warning("A station doubts its images")
            logging.getLogger("fedrs_client.connection.heartbeat").warning("The link is down")
        return super().contribute(state, memory, site)
"""


@pytest.mark.parametrize("command", ["run", "simulate"])
def test_each_warning_is_told_once_in_each_place_and_a_score_near_chance_comes_last(processes, tmp_path, command):
    archive = images.write_folder(tmp_path / "archive", 10)
    (archive / "Sea" / "notes.hdf").touch()
    (archive / "Sea" / "broken.png").touch()
    (tmp_path / "doubts.py").write_text(PLUG_IN)
    settings = (*SETTINGS, "training.algorithm=doubts:Doubts", "training.lr=1e-9")
    options = ["--data", archive, "--out", "out", *(f"--set={setting}" for setting in settings)]
    output = processes.start("fedrs", command, *options, PYTHONPATH=str(tmp_path)).succeeds()
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    kept, page = "\n".join(summary["warnings"]), (tmp_path / "out" / "report.html").read_text()
    for phrase in ("notes.hdf", "broken.png", "A station doubts its images", "is near chance"):
        assert [text.count(phrase) for text in (output, kept, page)] == [1, 1, 1], phrase
    assert "The link is down" not in kept + page
    assert "is near chance" in output.splitlines()[-1]
    assert "95% interval of the accuracy: {:.1%} to {:.1%}".format(*summary["interval"]) in output


def test_a_station_of_a_deployment_keeps_its_warnings_to_itself(federation, tmp_path):
    fed = federation(*PLAIN, "stations.count=1", "training.rounds=1")
    own = images.write_folder(tmp_path / "own", 10)
    (own / "Sea" / "secret-site.png").touch()
    coordinator, station = fed.coordinator(), fed.station(0, "--data", own)
    assert "secret-site" in station.succeeds()
    assert "secret-site" not in coordinator.succeeds() + json.dumps(fed.summary())


def test_a_flood_of_one_kind_buries_no_other_and_a_torn_line_spoils_none(tmp_path):
    log, file = logging.getLogger("fedrs_client.store.images"), tmp_path / "warnings.jsonl"
    file.write_text('\n{"format": 1, "orig')
    with run_warnings.kept_in(file, station="station-3"):
        for number in range(100):
            log.warning("Skipping %d", number)
        log.warning("Another matter")
    assert run_warnings.read(file)[-3:] == [
        "station-3: Skipping 9",
        "The logs have more like this one: station-3: Skipping 10",
        "station-3: Another matter",
    ]


def test_a_resumed_run_keeps_its_warnings_and_a_start_that_came_to_nothing_leaves_none(tmp_path):
    file, log = tmp_path / "warnings.jsonl", logging.getLogger("fedrs")
    for text, anew in (("stale", True), ("first", True), ("resumed", False)):
        with run_warnings.kept_in(file, anew=anew):
            log.warning(text)
    assert run_warnings.read(file) == ["first", "resumed"]


def test_a_program_that_has_set_up_no_logging_still_sees_each_warning_once():
    program = """
import logging
from fedrs_common.process import run_warnings
with run_warnings.gathered():
    for _ in range(2):
        logging.getLogger("fedrs.some").warning("Mind this")
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr == "Mind this\n"
