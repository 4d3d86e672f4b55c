"""The commands of docs/tutorial.md, word for word but for the port and a small image size, which saves time."""

import json
import re
import shlex
import signal
import subprocess

import pytest

from fedrs import load_model
from fedrs_common import addresses
from fedrs_server.store.run_folder import RunFolder
from tests.support import images
from tests.support.processes import wait_until
from tests.support.tools import ROOT


@pytest.fixture
def terminal(processes, tmp_path):
    """A function that types a block of commands, each once the one before has ended, and returns the last's process."""

    def type_in(block):
        process = None
        for line in block.replace("\\\n", "").splitlines():
            if process is not None:
                process.succeeds()
            if line.startswith("fedrs"):
                process = processes.start(*shlex.split(line), cwd=tmp_path)
            else:
                subprocess.run(line, shell=True, cwd=tmp_path, check=True)
        return process

    return type_in


def test_three_agencies_follow_the_tutorial_through_their_second_month(terminal, tmp_path):
    steps = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(), re.DOTALL)
    init, serve, *clients, look, new_images, new_class, new_station, leave, end = steps
    for number, name in enumerate(("north", "south", "east", "west")):
        images.write_folder(tmp_path / name, 30, first=100 * number)
    images.write_folder(tmp_path / "south-december", 20, first=500)
    images.write_folder(tmp_path / "north-december", 40, ["Farmland"])
    run = RunFolder(tmp_path / "consortium" / "run")

    def edition_with_news_of(station):
        seen = len(run.records())
        return lambda: any(station in record["changed"] for record in run.records()[seen:])

    (address,) = addresses.free_on_loopback(1)
    terminal(f"{init.strip()} --set network.coordinator={address} --set data.image_size=56").succeeds()
    coordinator, north, south, _ = map(terminal, (serve, *clients))
    wait_until((tmp_path / "north-state" / "report.html").exists, "the first edition")
    audited, scored = (" ".join(terminal(line).succeeds().split()) for line in look.splitlines())
    assert "The ledger is whole" in audited
    assert "no sample has spent more than epsilon 8 " in audited
    assert "Forest" in scored

    has_come = edition_with_news_of(1)
    terminal(new_images)
    wait_until(has_come, "South's new images")

    coordinator.signal(signal.SIGTERM)
    coordinator.succeeds()
    awaited = edition_with_news_of(0), edition_with_news_of(3)
    coordinator, west = terminal(new_class), terminal(new_station)
    wait_until(lambda: all(has_come() for has_come in awaited), "North's new class, and West")

    for step in (leave, end):
        terminal(step).succeeds()
    for process in (coordinator, north, south, west):
        process.succeeds()
    assert run.records()[-1]["aggregated"] == [0, 1, 3]
    assert json.loads(run.summary.read_text())["epsilon"] == 8
    assert (tmp_path / "west-state" / "model.safetensors").read_bytes() == run.model.read_bytes()
    assert load_model(run.model).classes == [*images.CLASSES, "Farmland"]
    assert (tmp_path / "west.csv").read_text().count("\n") == 1 + 90
