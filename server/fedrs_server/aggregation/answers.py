"""A cohort's answers on disk, read one at a time and in station order.

Neither memory nor the result then depends on who was first.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Generic, TypeVar

from fedrs_common.config import Disclosure
from fedrs_common.errors import FedrsError
from fedrs_common.tensors import Tensors
from fedrs_common.wire import chunks
from fedrs_common.wire.chunks import PayloadError
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.coordinator_pb2 import Task
from fedrs_proto.v1.tensors_pb2 import Chunk
from fedrs_server.fleet import Absence, Answers, Dropped, Fleet

log = logging.getLogger(__name__)

Decoded = TypeVar("Decoded")

_LARGEST_COUNT = 2**40


class StoredAnswers(Generic[Decoded]):
    """Each pass over it reads them again. One that `decode` raises for is refused, and is in no later pass."""

    def __init__(self, answers: Answers, decode: Callable[[int, Spool[Chunk]], Decoded]) -> None:
        self.absent = dict(answers.absent)
        self._spools = dict(sorted(answers.arrived.items()))
        self._decode = decode
        self._left_out: list[int] = []

    def __iter__(self) -> Iterator[tuple[int, Decoded]]:
        for station, spool in list(self._spools.items()):
            try:
                yield station, self._decode(station, spool)
            except FedrsError as error:
                self.leave_out(station, Absence.refused(error))

    @property
    def stations(self) -> list[int]:
        """Those whose answer has not been left out."""
        return list(self._spools)

    def leave_out(self, station: int, why: Absence) -> None:
        self._spools.pop(station).delete()  # Or else the next attempt would take it for the station's answer.
        self.absent[station] = why
        self._left_out.append(station)

    def report(self, fleet: Fleet, tasks: Mapping[int, Task], disclosure: Disclosure) -> None:
        """Tell each station whose answer was left out, and log every refusal."""
        for station in self._left_out:
            detail = self.absent[station].detail
            fleet.tell(station, f"The coordinator refused the answer to {tasks[station].key}: {detail}")
        for station, why in sorted(self.absent.items()):
            if why.reason == Dropped.REFUSED:
                who = f"station {station}" if disclosure.cohorts else "a station"
                log.warning("Refused the answer of %s to %s: %s", who, tasks[station].key, why.detail)


def require_possible(answer: Tensors) -> Tensors:
    for name, array in chunks.require_finite(answer).items():
        if array.dtype.kind == "i" and not ((array >= 0) & (array < _LARGEST_COUNT)).all():
            raise PayloadError(f"tensor {name!r} holds an impossible count")
    return answer
