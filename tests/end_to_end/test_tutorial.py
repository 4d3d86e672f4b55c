"""The commands of docs/tutorial.md, word for word but for the port."""

import json
import os
import re
import signal
import subprocess
from contextlib import ExitStack, suppress

import pytest

from fedrs import load_model
from fedrs_common import addresses
from fedrs_server.store.run_folder import RunFolder
from tests.support import images
from tests.support.processes import PATIENCE_S, wait_until
from tests.support.tools import ROOT, SCRIPTS


@pytest.fixture
def terminal(tmp_path):
    """A function that starts a script in a terminal of its own."""
    environment = {**os.environ, "PATH": f"{SCRIPTS}:{os.environ['PATH']}"}

    def end(process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    with ExitStack() as stack, (tmp_path / "log").open("a") as log:

        def start(script):
            options = {"cwd": tmp_path, "env": environment, "stdout": log, "stderr": log, "process_group": 0}
            process = stack.enter_context(subprocess.Popen(["bash", "-ec", script], **options))
            stack.callback(end, process)
            return process

        yield start


def test_three_agencies_follow_the_tutorial_through_their_second_month(terminal, tmp_path):
    steps = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(), re.DOTALL)
    init, serve, *clients, look, new_images, new_class, new_station, leave, end = steps
    for number, name in enumerate(("north", "south", "east", "west", "south-december")):
        images.write_folder(tmp_path / name, 6, first=10 * number)
    images.write_folder(tmp_path / "north-december", 6, ["Farmland"])
    run = RunFolder(tmp_path / "consortium" / "run")

    def succeeds(process):
        assert process.wait(PATIENCE_S) == 0, (tmp_path / "log").read_text()

    def edition_with_news_of(station):
        seen = len(run.records())
        return lambda: any(station in record["changed"] for record in run.records()[seen:])

    succeeds(terminal(f"{init.strip()} --set network.coordinator={addresses.free_on_loopback(1)[0]}"))
    coordinator, north, south, _ = map(terminal, (serve, *clients))
    wait_until((tmp_path / "north-state" / "report.html").exists, "the first edition")
    succeeds(terminal(look))

    has_come = edition_with_news_of(1)
    succeeds(terminal(new_images))
    wait_until(has_come, "South's new images")

    os.killpg(coordinator.pid, signal.SIGTERM)
    wait_until(lambda: json.loads(run.summary.read_text())["outcome"] == "interrupted")
    coordinator.wait(PATIENCE_S)
    awaited = edition_with_news_of(0), edition_with_news_of(3)
    coordinator, west = terminal(new_class), terminal(new_station)
    wait_until(lambda: all(has_come() for has_come in awaited), "North's new class, and West")

    for step in (leave, end):
        succeeds(terminal(step))
    for process in (coordinator, north, south, west):
        succeeds(process)
    assert run.records()[-1]["aggregated"] == [0, 1, 3]
    assert (tmp_path / "west-state" / "model.safetensors").read_bytes() == run.model.read_bytes()
    assert load_model(run.model).classes == [*images.CLASSES, "Farmland"]
    assert (tmp_path / "west.csv").read_text().count("\n") == 1 + 18
