"""Giving the processes of `fedrs run` a GPU each, in turn."""

import logging
import multiprocessing
import sys
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import torch

from fedrs_common.errors import FedrsError, InputError
from fedrs_common.models.network import gpu_fault

log = logging.getLogger(__name__)

Faults = Mapping[str, str | None]
"""For each GPU, such as cuda:0, why it cannot be used, or None if it can."""


def devices(asked: str, stations: int) -> list[str]:
    """The --device of each station."""
    if asked not in ("auto", "cuda") or not torch.backends.cuda.is_built():
        return [asked] * stations
    return spread(asked, stations, _faults_from_another_process())


def spread(asked: str, stations: int, faults: Faults) -> list[str]:
    working = [gpu for gpu, fault in faults.items() if fault is None]
    broken = " ".join(f"{gpu} fails a test operation ({fault})." for gpu, fault in faults.items() if fault is not None)
    if asked == "cuda" and not working:
        raise InputError(f"--device cuda: {broken or 'PyTorch finds 0 GPUs here.'} Use --device cpu.")
    usable = working or ["cpu"]
    if broken:
        log.warning("%s Using %s.", broken, ", ".join(usable))
    return [usable[station % len(usable)] for station in range(stations)]


def _faults_from_another_process() -> Faults:
    """Even counting GPUs can start CUDA, and a process that is forked after that cannot use it."""
    # A fork after gRPC has started can hang.
    context = multiprocessing.get_context("spawn" if "grpc" in sys.modules else "fork")
    with ProcessPoolExecutor(1, context) as pool:
        try:
            return pool.submit(_faults).result()
        except BrokenProcessPool:
            raise FedrsError("The process that tests the GPUs died. Check their driver, or use --device cpu.") from None


def _faults() -> Faults:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return {gpu: gpu_fault(gpu) for gpu in gpus}
