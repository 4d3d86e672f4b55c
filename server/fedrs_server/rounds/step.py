"""Moving the model by what a round has gathered."""

import logging
from dataclasses import dataclass, replace
from typing import Protocol

from fedrs_common.algorithms.base import Algorithm
from fedrs_common.process.logs import ids
from fedrs_common.tensors import Tensors, under
from fedrs_server.rounds.schedules import Gathered
from fedrs_server.run.next_state import require_finite, updated
from fedrs_server.store.checkpoints import Checkpoint

log = logging.getLogger(__name__)


class Step(Protocol):
    def take(self, checkpoint: Checkpoint, gathered: Gathered) -> Checkpoint:
        """Return the checkpoint with its model moved. Its progress already counts the round."""

    def mend(self, checkpoint: Checkpoint, lost_state: list[int]) -> Checkpoint:
        """Make up for stations that have lost what they remembered."""


@dataclass(frozen=True)
class AlgorithmStep:
    algorithm: Algorithm
    stations: int
    """How many stations the config has."""

    def take(self, checkpoint: Checkpoint, gathered: Gathered) -> Checkpoint:
        if not gathered.total:
            return checkpoint
        state, progress = checkpoint.state, checkpoint.progress
        added = sum(station >= self.stations for station in progress.last_counted)
        if self.stations + added > state.stations:
            state = self.algorithm.grown(state, self.stations + added)
        state = updated(self.algorithm, replace(state, round=progress.round), gathered.total)
        mean_buffers = under("buffer", gathered.total) / len(gathered.counted)
        buffers = Tensors({**checkpoint.buffers, **mean_buffers})
        require_finite(buffers, progress.round)
        return Checkpoint(state, buffers, progress.changed(figures=self.algorithm.describe(state)), gathered.deferred)

    def mend(self, checkpoint: Checkpoint, lost_state: list[int]) -> Checkpoint:
        """The coordinator's mean holds a state that nobody knows any more. Only zero is sure to agree again."""
        log.warning("Stations %s have lost their state, so every station's starts again from zero", ids(lost_state))
        forgotten = replace(checkpoint, state=self.algorithm.forgotten(checkpoint.state))
        return forgotten.noting(memories_since=checkpoint.progress.round + 1)
