"""Simulated runs in which one station's answers are changed on their way to the coordinator."""

from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np

from fedrs.simulation import simulator
from fedrs_client.work.worker import DeclinedError, Worker
from fedrs_common.wire import chunks
from fedrs_proto.v1.coordinator_pb2 import Refusal

STATION = 1


@dataclass(frozen=True)
class _Tampered(Worker):
    fault: Any = None

    def answer(self, task, parts, pulse):
        codec = self.setup.encodings.answer(task.phase)
        answer = codec.expand(chunks.decode(super().answer(task, parts, pulse), codec.layout))
        changed = {name: np.asarray(self.fault(name, array), array.dtype) for name, array in answer.items()}
        return chunks.stream(codec.shrink(changed, np.random.default_rng(0)), compress=False)


def run(config, folder, fault, **options):
    """`fault` gives each tensor's new value, from its name and its true one."""
    prepare = simulator.prepare_workers

    def tampered(*arguments):
        return [_Tampered(**vars(w), fault=fault) if w.station == STATION else w for w in prepare(*arguments)]

    with patch.object(simulator, "prepare_workers", tampered):
        return simulator.run(config, folder, device="cpu", threads=1, **options)


def times(part, factor):
    """Multiplies each tensor that has `part` in its name."""
    return lambda name, array: array * factor if part in name else array


def without(part):
    """The station sends no answer that has such a tensor."""

    def fault(name, array):
        if part in name:
            raise DeclinedError(Refusal.REASON_WITHHELD)
        return array

    return fault


def all_right(name, array):
    return np.eye(len(array)) * 1e6 if name == "metric/confusion" else array
