"""What a round costs with no training: fedrs, Flower and bare gRPC, with TLS and 10 stations.

Usage: python -m benchmarks.speed FLOWER_PYTHON [cnn|resnet18 ...]

FLOWER_PYTHON is the interpreter of a venv in which `pip install flwr` has been run.
"""

import json
import math
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks.memory import peak_megabytes
from fedrs import Algorithm, Summand
from fedrs_common import addresses
from fedrs_common.credentials.kits import Role
from fedrs_common.models import network
from fedrs_common.training import initial_model
from tests.support import images
from tests.support.processes import Federation, Processes, wait_until

STATIONS = 10
TIMED_ROUNDS = {"cnn": 100, "resnet18": 4}
QUIET_FLOWER = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}


class Echo(Algorithm):
    """No training. The model still changes, so that every station downloads it in every round."""

    def contribute(self, state, memory, site):
        return Summand(changes={"delta": state.weights}, counts={"images": 1})

    def update(self, state, total):
        return state.moved(total.changes["delta"] * (-0.001 / total.counts["images"]))


def measure(name, pids, marks, rounds):
    """`marks` gains a line after each round. The first round warms up, and the first process is the server."""

    def after(round):
        wait_until(lambda: marks.exists() and marks.read_text().count("\n") >= round, f"round {round} of {name}")
        return time.monotonic(), sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)

    (began, cpu_before), (ended, cpu_after) = after(1), after(1 + rounds)
    seconds, cpu = (ended - began) / rounds, (cpu_after - cpu_before) / rounds
    print(f"| {name} | {cpu:.3f} | {seconds:.3f} | {peak_megabytes(pids[0]):.0f} |", flush=True)


def rival(name, python, script, kit, shapes, folder, rounds):
    (address,), marks = addresses.free_on_loopback(1), folder / f"{name}.marks"
    arguments = [address, kit, json.dumps(shapes), str(STATIONS), marks]

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(addresses.split(address)) == 0

    with ExitStack() as stack:
        log, pids = stack.enter_context((folder / f"{name}.log").open("w")), []
        for role in ["server", *["client"] * STATIONS]:
            command = [python, Path(__file__).with_name("rivals") / script, role, *arguments]
            process = stack.enter_context(
                subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | QUIET_FLOWER)
            )
            stack.callback(process.kill)
            pids.append(process.pid)
            wait_until(listening, name)
        measure(name, pids, marks, rounds)


def compare(flower_python, model, folder):
    (folder / "echo-1.dist-info").mkdir()
    (folder / "echo-1.dist-info" / "METADATA").write_text("Name: echo\nVersion: 1\n")
    (folder / "echo-1.dist-info" / "entry_points.txt").write_text("[fedrs.algorithms]\necho = benchmarks.speed:Echo\n")
    sys.path.append(str(folder))
    scenes, rounds = images.write_folder(folder / "scenes", 2), TIMED_ROUNDS[model]
    settings = [f"stations.count={STATIONS}", f"model.name={model}", "data.image_size=64", "network.heartbeat_s=5"]
    settings += ["training.algorithm=echo", "training.rounds=100000", "training.evaluate_every=100000"]
    with Processes(folder / "logs") as processes:
        fed = Federation(folder / "federation", processes, scenes, [*settings, "compression.codec=none"])
        shapes = [array.shape for array in network.split_state(initial_model.build(fed.config).network)[0].values()]
        weights, kit = sum(map(math.prod, shapes)), fed.kit(Role.COORDINATOR).folder
        print(f"\n| {weights / 1e6:.2f}M weights | CPU-seconds a round | Seconds a round | Server's peak, MB |")
        running = [fed.start("fedrs-server", "start", PYTHONPATH=str(folder))]
        for station in range(STATIONS):
            options = "--id", station, "--data", scenes, "--allow-plain-aggregation"
            running.append(fed.start("fedrs-client", *options, PYTHONPATH=str(folder)))
        measure("fedrs", [process.pid for process in running], fed.run.rounds, rounds)
    rival("Flower, named tensors", flower_python, "flower.py", kit, shapes, folder, rounds)
    rival("Flower, one vector", flower_python, "flower.py", kit, [[weights]], folder, rounds)
    rival("bare gRPC", sys.executable, "floor.py", kit, shapes, folder, rounds)


def main(flower_python, *models):
    for model in models or TIMED_ROUNDS:
        with tempfile.TemporaryDirectory() as folder:
            compare(flower_python, model, Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
