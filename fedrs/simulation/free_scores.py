"""Scores that only a simulation can have: of every round, although the stations are away or at work."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from fedrs.simulation.own_models import of_own_models
from fedrs_client.work.worker import Worker
from fedrs_common.protocol import layouts
from fedrs_common.tensors import Tensors
from fedrs_server.fleet import Fleet, StoppedError
from fedrs_server.run.evaluation import Evaluator
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.progress import Score


@dataclass(frozen=True)
class FreeScores:
    """They take no time and no bytes. The last round is scored as in a deployment, while there are contacts left."""

    deployed: Evaluator
    workers: Sequence[Worker]

    def score(self, fleet: Fleet, checkpoint: Checkpoint, *, insist: bool) -> Score | None:
        with suppress(StoppedError):
            if insist and (score := self.deployed.score(fleet, checkpoint, insist=True)):
                return score
        return of_own_models(self.workers, checkpoint, _on_held_out, list(fleet.members))


def _on_held_out(worker: Worker, model: Tensors) -> Tensors:
    return layouts.scores(*worker.setup.learner.score(worker.examples.held_out, model), len(worker.examples.train))
