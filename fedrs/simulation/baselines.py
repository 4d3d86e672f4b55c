"""What a federation is compared with: each station on its own, and all the images in one place."""

from collections.abc import Sequence
from dataclasses import replace

from fedrs_client.work.worker import Worker
from fedrs_common import seeds
from fedrs_common.imagery.partition import Share
from fedrs_common.protocol import layouts
from fedrs_common.tensors import Tensors, first_not_finite, summed
from fedrs_server.fleet import Fleet
from fedrs_server.rounds.schedules import Gathered, Schedule
from fedrs_server.run.evaluation import score_of
from fedrs_server.run.failures import DivergedError, RunFailedError
from fedrs_server.run.resources import Resources
from fedrs_server.run.test_sets import TestSets
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.progress import Score


def pooled(shares: Sequence[Share]) -> Share:
    """Join the shares in an order that does not depend on the partition."""
    sides = ([i for share in shares for i in share.train], [i for share in shares for i in share.held_out])
    return Share(*(sorted(side, key=lambda item: item.name) for side in sides))


class Alone(Schedule):
    """The schedule, the step and the evaluator of stations that each train their own model, and exchange nothing.

    Each model is scored on the whole test set, so the accuracy is their mean. The run's model is station 0's.
    """

    def __init__(self, resources: Resources, workers: Sequence[Worker], test_sets: TestSets | None) -> None:
        super().__init__(resources)
        self._workers = workers
        self._test_sets = test_sets

    def _own(self, worker: Worker, checkpoint: Checkpoint) -> Checkpoint:
        """The checkpoint with the station's own model of that round."""
        number = checkpoint.progress.round
        if number == 0:
            return checkpoint
        memory = worker.memory.load(number)
        if memory is None:
            raise RunFailedError(f"Station {worker.station}'s model of round {number} is lost. Use a new run folder.")
        weights = Tensors({name: memory["weights"][name] for name in checkpoint.state.weights})
        state = replace(checkpoint.state, weights=weights)
        return replace(checkpoint, state=state, buffers=memory.get("buffers", Tensors()))

    def gather(self, fleet: Fleet, checkpoint: Checkpoint) -> Gathered:
        number, loss_sum, images = checkpoint.progress.round + 1, 0.0, 0
        for worker in self._workers:
            own, examples = self._own(worker, checkpoint), worker.examples.train
            seed = seeds.derive(self._config.seed, "training", number, worker.station)
            lr = self._config.training.lr_in(number)
            trained = worker.setup.learner.train(examples, own.state.weights, own.buffers, seed=seed, lr=lr)
            if name := first_not_finite(trained.weights):
                raise DivergedError(number, f"tensor {name!r} of station {worker.station} became NaN or infinite")
            worker.memory.save_pending(number, number - 1, {"weights": trained.weights, "buffers": trained.buffers})
            loss_sum, images = loss_sum + trained.loss * len(examples), images + len(examples)
        everyone = fleet.live(0)
        facts = {"loss": loss_sum / images, "cohort": everyone, "dropped": {}, "aggregated": everyone, "attempts": []}
        return Gathered(counted=everyone, facts=facts)

    def take(self, checkpoint: Checkpoint, gathered: Gathered) -> Checkpoint:
        return self._own(self._workers[0], checkpoint)

    def mend(self, checkpoint: Checkpoint, lost_state: list[int]) -> Checkpoint:
        return checkpoint

    def score(self, fleet: Fleet, checkpoint: Checkpoint, *, insist: bool) -> Score | None:
        total = summed(self._scores(worker, self._own(worker, checkpoint).model) for worker in self._workers)
        task = self._workers[0].setup.plan.blueprint.task
        return score_of(task, checkpoint.progress.round, total, fleet.live(0), models=len(self._workers))

    def _scores(self, worker: Worker, model: Tensors) -> Tensors:
        if self._test_sets is not None:
            return self._test_sets.score(model)
        learner = worker.setup.learner
        return summed(layouts.scores(*learner.score(other.examples.held_out, model)) for other in self._workers)
