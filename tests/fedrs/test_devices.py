"""The choice of a device, with stand-ins for GPUs."""

import subprocess
import sys

import pytest
import torch

from fedrs.bench.cells import Job
from fedrs.bench.runners import ray_options
from fedrs.launch import gpus
from fedrs_common.errors import InputError
from fedrs_common.models.network import choose_device

FAULT = "CUDA error: no kernel image is available"
LAUNCHER = """
import os, torch
from fedrs.launch import gpus
launcher = os.getpid()
torch.backends.cuda.is_built = lambda: True
torch.cuda.device_count = lambda: 2 if os.getpid() != launcher else os.abort()
gpus.gpu_fault = lambda name: None if os.getpid() != launcher else os.abort()
print(*gpus.devices("auto", 3))
"""


@pytest.fixture
def pretend(monkeypatch):
    """`pretend(True, False)` gives PyTorch a GPU that works and one that does not."""

    def install(*working):
        def ones(*shape, device):
            if not working[torch.device(device).index or 0]:
                raise RuntimeError(f"{FAULT}\nFor debugging, and so on")
            return torch.full(shape, 1.0)

        monkeypatch.setattr(torch, "ones", ones)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(working))
        monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
        monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)

    return install


@pytest.mark.parametrize(
    ("working", "chosen", "warnings"),
    [
        ([], "cpu", []),
        ([True], "cuda", []),
        ([False], "cpu", [f"The GPU fails a test operation ({FAULT}). Using the CPU."]),
    ],
)
def test_auto_takes_only_a_gpu_that_works(pretend, caplog, working, chosen, warnings):
    pretend(*working)
    assert choose_device("auto") == torch.device(chosen)
    assert caplog.messages == warnings


def test_a_gpu_that_was_asked_for_must_work(pretend):
    pretend(False, True)
    assert choose_device("cuda:1") == torch.device("cuda:1")
    with pytest.raises(InputError, match=f"--device cuda: .*{FAULT}.*--device cpu"):
        choose_device("cuda")
    with pytest.raises(InputError, match="finds 2 GPUs"):
        choose_device("cuda:2")


@pytest.mark.parametrize("asked", ["auto", "cuda"])
def test_stations_take_the_working_gpus_in_turn(caplog, asked):
    faults = {"cuda:0": None, "cuda:1": FAULT, "cuda:2": None}
    assert gpus.spread(asked, 3, faults) == ["cuda:0", "cuda:2", "cuda:0"]
    assert caplog.messages == [f"cuda:1 fails a test operation ({FAULT}). Using cuda:0, cuda:2."]


@pytest.mark.parametrize("faults", [{}, {"cuda:0": FAULT}])
def test_with_no_working_gpu_only_auto_falls_back(faults):
    assert gpus.spread("auto", 2, faults) == ["cpu", "cpu"]
    with pytest.raises(InputError, match="Use --device cpu"):
        gpus.spread("cuda", 2, faults)


def test_a_named_device_is_given_to_every_station():
    assert gpus.devices("cuda:1", 2) == ["cuda:1", "cuda:1"]


@pytest.mark.slow
def test_the_launcher_leaves_cuda_to_another_process():
    answer = subprocess.run([sys.executable, "-c", LAUNCHER], capture_output=True, text=True, check=True)
    assert answer.stdout.split() == ["cuda:0", "cuda:1", "cuda:0"]


@pytest.mark.parametrize(
    ("device", "node", "on_gpu"),
    [("auto", {"GPU": 1}, True), ("cuda", {}, True), ("auto", {"CPU": 2}, False), ("cpu", {"GPU": 1}, False)],
)
def test_a_ray_worker_ends_with_its_cell_if_it_had_a_gpu(device, node, on_gpu):
    options = ray_options(Job("", "", "", device, threads=2, keep_model=False), [node])
    assert options == {"num_cpus": 2, **({"num_gpus": 1, "max_calls": 1} if on_gpu else {"num_gpus": 0})}
