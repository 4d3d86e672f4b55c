"""What a federation is compared with: each station on its own, and all the images in one place."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace

from fedrs_client.work.worker import Worker
from fedrs_common import seeds
from fedrs_common.algorithms.base import State, Summand
from fedrs_common.imagery.partition import Share
from fedrs_common.protocol import layouts
from fedrs_common.tensors import Tensors, first_not_finite
from fedrs_server.aggregation.plain import Sum
from fedrs_server.fleet import Fleet
from fedrs_server.rounds.engine import Engine, score_of
from fedrs_server.rounds.failures import DivergedError, RunFailedError
from fedrs_server.rounds.schedules.sampled import Draw
from fedrs_server.rounds.setup import Setup
from fedrs_server.store.checkpoints import Checkpoint, Score
from fedrs_server.store.run_folder import RunFolder


def pooled(shares: Sequence[Share]) -> Share:
    """Join the shares in an order that does not depend on the partition."""
    sides = ([i for share in shares for i in share.train], [i for share in shares for i in share.held_out])
    return Share(*(sorted(side, key=lambda item: item.name) for side in sides))


class Alone(Engine):
    """Every station trains its own model in every round, and nothing is exchanged.

    Each model is scored on the whole test set, so the accuracy is their mean. The run's model is station 0's.
    """

    def __init__(self, stage: Setup, checkpoint: Checkpoint, folder: RunFolder, workers: Sequence[Worker]) -> None:
        super().__init__(stage, checkpoint, folder, authority_pem=b"")
        self._workers = workers

    def _model(self, worker: Worker, number: int) -> tuple[Tensors, Tensors]:
        if number == 0:
            return self.checkpoint.state.weights, self.checkpoint.buffers
        memory = worker.memory.load(number)
        if memory is None:
            raise RunFailedError(f"Station {worker.station}'s model of round {number} is lost. Use a new run folder.")
        weights = Tensors({name: memory["weights"][name] for name in self.checkpoint.state.weights})
        return weights, memory.get("buffers", Tensors())

    def gather(self, fleet: Fleet, number: int) -> tuple[Draw, Sum]:
        loss_sum, images = 0.0, 0
        for worker in self._workers:
            examples, seed = worker.holdings.train, seeds.derive(self._config.seed, "training", number, worker.station)
            trained = worker.workshop.learner.train(examples, *self._model(worker, number - 1), seed=seed)
            if name := first_not_finite(trained.weights):
                raise DivergedError(number, f"tensor {name!r} of station {worker.station} became NaN or infinite")
            worker.memory.save_pending(number, number - 1, {"weights": trained.weights, "buffers": trained.buffers})
            loss_sum, images = loss_sum + trained.loss * len(examples), images + len(examples)
        everyone = fleet.live(0)
        return Draw(number, 1, everyone, everyone, []), Sum(
            layouts.update(Summand(), {}, loss_sum, images), everyone, {}
        )

    def step(self, number: int, updates: Sum) -> tuple[State, Tensors]:
        weights, buffers = self._model(self._workers[0], number)
        return replace(self.checkpoint.state, weights=weights), buffers

    def evaluate(self, fleet: Fleet, number: int, model: Tensors, *, insist: bool) -> tuple[Score | None, list[int]]:
        scores, examiner = list[Tensors](), self.stage.examiner
        for worker in self._workers:
            weights, buffers = self._model(worker, number)
            own, learner = {**weights, **buffers}, worker.workshop.learner
            if examiner is not None:
                scores.append(examiner.score(own))
            else:
                scores += [layouts.scores(*learner.score(w.holdings.held_out, own)) for w in self._workers]
            scores = [functools.reduce(operator.add, scores)]
        return score_of(number, scores[0]), fleet.live(0)
