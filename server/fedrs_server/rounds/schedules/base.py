"""The seam between the engine and who takes part in its rounds."""

import shutil
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from fedrs_common.tensors import Tensors
from fedrs_proto.v1.coordinator_pb2 import Refusal
from fedrs_server.aggregation.summation import Sum
from fedrs_server.fleet import Fleet
from fedrs_server.run.attendance import record_of
from fedrs_server.run.cohorts import await_stations
from fedrs_server.run.resources import Resources
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.progress import Draw, Outcome, Progress, Record


@dataclass(frozen=True)
class Gathered:
    """What a round has brought in."""

    total: Tensors = field(default_factory=Tensors)
    """Shaped like a sum of updates. If it is empty, the model stays as it is."""
    counted: list[int] = field(default_factory=list)
    """The stations in it, as far as they may be named."""
    facts: Record = field(default_factory=dict)
    """The keys that it gives the round's record."""
    progress: dict[str, Any] = field(default_factory=dict)
    """Changes to the run's progress, which are committed with the round."""
    lost_state: list[int] = field(default_factory=list)
    """Stations that have said that they lost theirs."""
    deferred: Tensors = field(default_factory=Tensors)
    """Changes that wait in the next checkpoint for a later step."""

    @staticmethod
    def of(draw: Draw, updates: Sum) -> "Gathered":
        progress = {"scales": updates.scales} if updates.scales else {}
        lost_state = updates.refused_for(Refusal.REASON_STATE_LOST)
        return Gathered(updates.total, updates.counted, record_of(draw, updates), progress, lost_state)


class Schedule(ABC):
    """It keeps nothing that a restart would need, except in the progress or in the run folder."""

    why_unasked = "never drawn"
    """What the summary says of a station that was never in a round."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._config = resources.config
        self._folder = resources.folder
        self._requests = resources.requests
        self._summation = resources.requests.summation

    @abstractmethod
    def gather(self, fleet: Fleet, checkpoint: Checkpoint) -> Gathered:
        """Bring in the next round's updates."""

    def outcome(self, progress: Progress) -> Outcome | None:
        """Why the run is over, if it is. Any thread may ask."""
        return Outcome.FINISHED if progress.round >= self._config.training.rounds else None

    def begin(self, fleet: Fleet, progress: Progress) -> None:
        await_stations(self._resources, fleet, needs_quorum=self.outcome(progress) is None)

    def tidy(self, fleet: Fleet, progress: Progress) -> None:
        """Delete what a round that has been committed needs no more."""
        shutil.rmtree(self._folder.spool, ignore_errors=True)

    def settled(self, progress: Progress) -> Progress:
        """The progress to end the run with, counting what an unfinished round has spent."""
        return progress
