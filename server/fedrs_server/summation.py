"""Asking a cohort for something, and learning the sum of its answers."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedrs_common.tensors import Layout, Tensors, first_not_finite
from fedrs_common.wire import chunks
from fedrs_common.wire.chunks import PayloadError
from fedrs_proto.v1.coordinator_pb2 import Task
from fedrs_server.fleet import Absence, Dropped, Fleet

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sum:
    total: Tensors
    counted: list[int]
    absent: dict[int, Absence]

    @property
    def refusals(self) -> dict[int, str]:
        return {station: why.detail for station, why in self.absent.items() if why.reason == Dropped.REFUSED}


def plain_sum(fleet: Fleet, tasks: Mapping[int, Task], layout: Layout) -> Sum:
    """Fold the answers one at a time in station order, so that neither memory nor the result depends on arrival."""
    answers = fleet.ask(tasks, chunks.size_limit(layout))
    total = Tensors({name: np.zeros(*spec) for name, spec in layout.items()})
    counted, absent = [], dict(answers.absent)
    for station, spool in sorted(answers.arrived.items()):
        try:
            answer = chunks.decode(spool.read(), layout)
            _check(answer)
        except PayloadError as error:
            absent[station] = Absence(Dropped.REFUSED, str(error))
            fleet.tell(station, f"The coordinator refused the answer to {tasks[station].key}: {error}")
            continue
        with np.errstate(over="ignore", invalid="ignore"):  # The engine checks what comes of the sum.
            for name, array in answer.items():
                total[name] += array
        counted.append(station)
    result = Sum(total, counted, dict(sorted(absent.items())))
    for station, detail in result.refusals.items():
        log.warning("Refused the answer of station %d to %s: %s", station, tasks[station].key, detail)
    return result


def _check(answer: Tensors) -> None:
    if name := first_not_finite(answer):
        raise PayloadError(f"tensor {name!r} holds NaN or infinity")
    for name, array in answer.items():
        if array.dtype.kind == "i" and not ((array >= 0) & (array < 2**40)).all():
            raise PayloadError(f"tensor {name!r} holds an impossible count")
