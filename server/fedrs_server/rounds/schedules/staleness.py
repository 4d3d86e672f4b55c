"""How a step counts updates that began from earlier models: a part of each at once, and the rest slowly.

A station's change goes most of the way to its own optimum, and the updates in flight all aim from about the same place.
Counted in full, or by FedBuff's 1 / sqrt(1 + staleness), they overshoot together. What is held back is not thrown away:
where the updates keep agreeing it adds up, and where they have overshot it cancels.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from statistics import mean

from fedrs_common.protocol.weighing import Weighing
from fedrs_common.tensors import Tensors
from fedrs_common.wire.codecs import CHANGES
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.tensors_pb2 import Chunk
from fedrs_server.aggregation.plain import PlainSummation
from fedrs_server.fleet import Absence
from fedrs_server.rounds.schedules.base import Gathered
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.progress import Draw
from fedrs_server.store.update_buffer import Update


def at_once(staleness: int) -> float:
    return 1 / (1 + staleness)


def catch_up_rate(staleness: float) -> float:
    """The share of all that is deferred which a step takes.

    This is the integral term of a controller with a delay, which is stable only if it falls with the delay squared.
    """
    return 1 / (2 * (1 + staleness) ** 2)


@dataclass(frozen=True)
class StaleUpdates:
    plain: PlainSummation
    weighing: Weighing

    def step(
        self,
        checkpoint: Checkpoint,
        updates: Mapping[Update, Spool[Chunk]],
        dropped: Mapping[int, Absence],
        report: Callable[[Mapping[int, Absence]], None] = lambda left_out: None,
    ) -> Gathered:
        """Gather a step, whose record has each update's staleness so that it can be replayed."""
        number = checkpoint.progress.round + 1
        spools = {update.station: spool for update, spool in updates.items()}
        ages = {update.station: number - update.round for update in updates}
        now = self.plain.weighted(spools, {station: at_once(age) for station, age in ages.items()}, checkpoint)
        spools = {station: spools[station] for station in now.counted}
        total, deferred = now.total, checkpoint.deferred
        # An algorithm with state on the coordinator has momentum of its own, and would swing with more.
        if now.counted and not checkpoint.state.private and (deferred or any(ages.values())):
            rest = self.plain.weighted(spools, {station: 1 - at_once(age) for station, age in ages.items()}).total
            total, deferred = self._caught_up(total, deferred, rest, catch_up_rate(mean(ages.values())))

        absent = {station: why for station, why in dropped.items() if station not in now.counted} | now.absent
        report({station: why for station, why in absent.items() if station in ages})
        draw = Draw(number, 1, [], sorted({*ages, *absent}), [])
        gathered = Gathered.of(draw, replace(now, total=total, absent=absent))
        gathered.facts["staleness"] = {str(station): ages[station] for station in now.counted}
        return replace(gathered, deferred=deferred)

    def _caught_up(self, total: Tensors, deferred: Tensors, rest: Tensors, rate: float) -> tuple[Tensors, Tensors]:
        """What is deferred is kept as a mean, since each step's updates are of another number of images."""
        weight = max(1, self.weighing.weight(total))
        held_back = Tensors({name: rest[name] for name in rest if name.startswith(CHANGES)}) / weight
        deferred = held_back + (deferred or 0.0)
        taken = deferred * (rate * weight)
        return Tensors({**total, **(taken + total)}), deferred * (1 - rate)
