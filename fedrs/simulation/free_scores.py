"""Scores that only a simulation can have: of every round, although the stations are away or at work."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from fedrs_client.work.worker import Worker
from fedrs_common.protocol import layouts
from fedrs_common.tensors import summed
from fedrs_server.fleet import Fleet, StoppedError
from fedrs_server.rounds.evaluation import Evaluator, score_of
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
        setup, holdings = self.workers[0].setup, [worker.holdings for worker in self.workers]
        each = (layouts.scores(*setup.learner.score(h.held_out, checkpoint.model), len(h.train)) for h in holdings)
        return score_of(setup.plan.blueprint.task, checkpoint.progress.round, summed(each), list(fleet.members))
