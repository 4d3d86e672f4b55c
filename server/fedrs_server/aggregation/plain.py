"""Asking a cohort for something, and learning the sum of its answers. This is the hook for secure aggregation."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

import numpy as np

from fedrs_common.algorithms.base import Summand
from fedrs_common.config import Config
from fedrs_common.errors import FedrsError
from fedrs_common.protocol.encodings import Encodings
from fedrs_common.protocol.layouts import BOUNDED
from fedrs_common.tensors import Arrays, Layout, Tensors, norm
from fedrs_common.wire import chunks
from fedrs_common.wire.chunks import PayloadError
from fedrs_common.wire.codecs import CHANGES
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.coordinator_pb2 import PHASE_TRAIN, Refusal, Task
from fedrs_proto.v1.tensors_pb2 import Chunk
from fedrs_server.fleet import Absence, Dropped, Fleet

log = logging.getLogger(__name__)

Taken = TypeVar("Taken")


@dataclass(frozen=True)
class Sum:
    total: Tensors
    counted: list[int]
    absent: dict[int, Absence]
    final: bool = False
    """Whether it may not be tried again, even though nobody was counted."""
    scales: list[float] = field(default_factory=list)
    """What to pass to the next round's sum."""
    clipped: float | None = None
    """The share of the values that a masked sum had to clip."""

    @property
    def refusals(self) -> dict[int, str]:
        return {station: why.detail for station, why in self.absent.items() if why.reason == Dropped.REFUSED}

    def refused_for(self, cause: Refusal.Reason.ValueType) -> list[int]:
        return [station for station, why in self.absent.items() if why.cause == cause]


class Summation(Protocol):
    def quorum(self, cohort: int) -> int:
        """The fewest answers that make a sum, in a cohort of this size."""

    def sum(self, fleet: Fleet, task: Task, tasks: Mapping[int, Task], scales: Sequence[float]) -> Sum:
        """`task` is what the stations' `tasks` have in common."""

    def sealed_round(self) -> int:
        """The last round whose updates stations were asked to bind themselves to, or 0."""


class PlainSummation:
    def __init__(self, encodings: Encodings) -> None:
        self._coders = encodings

    def quorum(self, cohort: int) -> int:
        return self._coders.config.stations.fewest_updates

    def sealed_round(self) -> int:
        return 0

    def sum(self, fleet: Fleet, task: Task, tasks: Mapping[int, Task], scales: Sequence[float]) -> Sum:
        codec, absent = self._coders.answer(task.phase), dict[int, Absence]()
        total = zeros(self._coders.layouts.answers[task.phase])

        def fold(station: int, spool: Spool[Chunk]) -> None:
            answer = check(codec.expand(chunks.decode(spool.read(), codec.layout)))
            add(total, self._bounded(answer) if BOUNDED in answer else answer)

        limit, enough = chunks.size_limit(codec.layout), wanted(self._coders.config, task)
        counted = collect(fleet, tasks, limit, fold, absent, self._coders.config.private, enough)
        return Sum(total, list(counted), absent)

    def _bounded(self, update: Tensors) -> Tensors:
        """An honest station has bounded its own change. This holds the others to it, allowing for the codec's error."""
        config, summand = self._coders.config, Summand.from_arrays(update)
        slack = {"quantized": 1 + config.compression.up_step / 2, "topk": 1 / config.compression.keep}
        allowed = (config.training.max_update_norm or 0) * slack.get(config.compression.codec, 1.01)
        allowed *= self._coders.algorithm.weight(summand)
        length = norm(next(iter(summand.changes.values()), {}))
        if length > allowed:
            update.update({name: update[name] * (allowed / length) for name in update if name.startswith(CHANGES)})
            update[BOUNDED] = np.asarray(1)
        return update


def wanted(config: Config, task: Task) -> int | None:
    """How many answers close a request early. Only an over-selected cohort has more than are wanted."""
    return config.stations.per_round if config.stations.over_select and task.phase == PHASE_TRAIN else None


def collect(
    fleet: Fleet,
    tasks: Mapping[int, Task],
    size_limit: int,
    take: Callable[[int, Spool[Chunk]], Taken],
    absent: dict[int, Absence],
    discreet: bool,
    enough: int | None,
) -> dict[int, Taken]:
    """Take the answers one at a time in station order, so that neither memory nor the result depends on arrival.

    An answer that `take` raises for is refused. Stations that gave none, or were refused, are added to `absent`.
    """
    answers, taken = fleet.ask(tasks, size_limit, enough), {}
    for station, spool in sorted(answers.arrived.items()):
        try:
            taken[station] = take(station, spool)
        except FedrsError as error:
            answers.absent[station] = Absence.refused(error)
            fleet.tell(station, f"The coordinator refused the answer to {tasks[station].key}: {error}")
    for station, why in sorted(answers.absent.items()):
        absent[station] = why
        if why.reason == Dropped.REFUSED:
            who = "a station" if discreet else f"station {station}"
            log.warning("Refused the answer of %s to %s: %s", who, tasks[station].key, why.detail)
    return taken


def zeros(layout: Layout) -> Tensors:
    return Tensors({name: np.zeros(*spec) for name, spec in layout.items()})


def add(total: Tensors, answer: Arrays) -> None:
    with np.errstate(over="ignore", invalid="ignore"):  # The engine checks what comes of the sum.
        for name, array in answer.items():
            total[name] += array


def check(answer: Tensors) -> Tensors:
    chunks.require_finite(answer)
    for name, array in answer.items():
        if array.dtype.kind == "i" and not ((array >= 0) & (array < 2**40)).all():
            raise PayloadError(f"tensor {name!r} holds an impossible count")
    return answer
