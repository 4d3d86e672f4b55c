"""The seam between the engine and who takes part in its rounds."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from fedrs_common.config import Config
from fedrs_common.process.logs import ids
from fedrs_common.tensors import Tensors, under
from fedrs_proto.v1.coordinator_pb2 import Refusal
from fedrs_server.aggregation.plain import PlainSummation
from fedrs_server.aggregation.summation import Sum
from fedrs_server.fleet import Dropped, Fleet
from fedrs_server.rounds.attendance import TRAINING, attendance
from fedrs_server.rounds.failures import RewoundError
from fedrs_server.rounds.requests import Requests
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.progress import Draw, Outcome, Progress, Record
from fedrs_server.store.run_folder import RunFolder


@dataclass(frozen=True)
class Means:
    """What a schedule is given to work with."""

    config: Config
    folder: RunFolder
    requests: Requests
    plain: PlainSummation
    """For a schedule that takes updates one by one."""


@dataclass(frozen=True)
class Gathered:
    """What a round has brought in."""

    total: Tensors = field(default_factory=Tensors)
    """Shaped like a sum of updates. If it is empty, the model stays as it is."""
    counted: list[int] = field(default_factory=list)
    """The stations in it, as far as they may be named."""
    facts: Record = field(default_factory=dict)
    """For the round's record."""
    progress: dict[str, Any] = field(default_factory=dict)
    """Changes to the run's progress, which are committed with the round."""
    lost_state: list[int] = field(default_factory=list)
    """Stations that have said that they lost theirs."""
    deferred: Tensors = field(default_factory=Tensors)
    """For the next checkpoint."""
    is_all: bool = False
    """Whether the total stands for every round so far, and so replaces what the algorithm has kept."""

    @staticmethod
    def of(draw: Draw, updates: Sum) -> "Gathered":
        metrics = under("metric", updates.total)
        facts: Record = {"loss": float(metrics["loss"] / metrics["images"]) if metrics.get("images") else None}
        facts |= {**attendance(draw, updates), "aggregated": updates.counted, "attempts": draw.earlier}
        if "bounded" in metrics:
            facts["bounded"] = int(metrics["bounded"])
        if updates.capped:
            facts["capped"] = updates.capped
        if updates.clipped is not None:
            facts["clipped"] = updates.clipped
        if updates.wrapped is not None:
            facts["wrapped"] = updates.wrapped
        progress = {"scales": updates.scales} if updates.scales else {}
        lost_state = updates.refused_for(Refusal.REASON_STATE_LOST)
        return Gathered(updates.total, updates.counted, facts, progress, lost_state)


class Schedule(ABC):
    """It keeps nothing that a restart would need, except in the progress or in the run folder."""

    def __init__(self, means: Means) -> None:
        self._config = means.config
        self._folder = means.folder
        self._requests = means.requests
        self._summation = means.requests.summation

    @abstractmethod
    def gather(self, fleet: Fleet, checkpoint: Checkpoint) -> Gathered | None:
        """Bring in the next round's updates. Return None if the run came to its end during the wait."""

    def outcome(self, progress: Progress, members: Collection[int]) -> Outcome | None:
        """Why the run is over, if it is. Any thread may ask."""
        return Outcome.FINISHED if progress.round >= self._config.training.rounds else None

    def begin(self, fleet: Fleet, progress: Progress) -> None:
        """Wait for the stations that were live before a restart, or else for those that a first round needs."""
        stations, draw = self._config.stations, self._folder.saved_draw()
        returning = draw.live if draw else []
        if returning or self._waits_for_all(progress, fleet.members):
            fleet.assemble(stations.wait_for or stations.count, returning)

    def _waits_for_all(self, progress: Progress, members: Collection[int]) -> bool:
        return self.outcome(progress, members) is None

    def tidy(self, fleet: Fleet, progress: Progress) -> None:
        """Delete what a round that has been committed needs no more."""
        shutil.rmtree(self._folder.spool, ignore_errors=True)

    def settled(self, progress: Progress) -> Progress:
        """The progress to end the run with, counting what an unfinished round has spent."""
        return progress

    def why_no_model(self, fleet: Fleet) -> str:
        """For a run that was over before its first round."""
        return f"with stations {ids(fleet.revoked)} revoked, too few are left. Add stations, and start again"

    def left_out(self, fleet: Fleet, progress: Progress) -> dict[int, str]:
        """Why each station that has no part in the model has none."""
        missing = {*range(self._config.stations.count), *progress.profiles, *fleet.withdrawn}.difference(
            progress.last_counted
        )
        reasons = dict.fromkeys(missing, self._why_not_drawn(missing.difference(fleet.revoked)))
        for record in self._folder.records():
            for attempt in [*record["attempts"], record]:
                reasons |= {int(station): why for station, why in attempt["dropped"].items()}
        reasons |= {d.station: d.reason for d in self._requests.dropouts.all() if d.task == TRAINING}
        reasons |= dict.fromkeys(fleet.revoked, Dropped.REVOKED) | dict.fromkeys(fleet.withdrawn, Dropped.WITHDRAWN)
        return {station: reasons[station] for station in sorted(missing)}

    def _why_not_drawn(self, stations: Collection[int]) -> str:
        return "never drawn"

    def _require_newest_copy(self, fleet: Fleet, progress: Progress, known_round: int) -> None:
        """Stations enter no second masked sum for a round, so a folder that has forgotten some cannot go on."""
        seen = max((witness.confirmed_round for witness in fleet.witnesses().values()), default=0)
        if seen > known_round and seen > self._summation.sealed_round():
            evidence = f"stations were in a sum of round {seen}, and it ends at round {progress.round}"
            raise RewoundError(evidence, "begin a new run")
