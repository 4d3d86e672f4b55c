"""A station's answer to a task. The real station and the simulator both get it here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from fedrs_client.memory import MemoryStore
from fedrs_common import exchange, seeds
from fedrs_common.algorithms import Algorithm
from fedrs_common.algorithms.base import Summand
from fedrs_common.exchange import MODEL, SURVEY
from fedrs_common.models import network
from fedrs_common.plan import Plan
from fedrs_common.tensors import Arrays, Tensors, first_not_finite
from fedrs_common.training.examples import Holdings
from fedrs_common.training.learner import Learner
from fedrs_common.training.site import LocalSite
from fedrs_common.wire import chunks
from fedrs_proto.v1 import coordinator_pb2 as pb
from fedrs_proto.v1.tensors_pb2 import Chunk


class DeclinedError(Exception):
    """The station will not answer this task."""

    def __init__(self, reason: pb.Refusal.Reason.ValueType, detail: str = "") -> None:
        super().__init__(detail)
        self.reason = reason


@dataclass(frozen=True)
class Workshop:
    """What does not depend on the station, so that simulated ones can share it."""

    plan: Plan
    algorithm: Algorithm
    learner: Learner
    layouts: exchange.Layouts

    @staticmethod
    def of(plan: Plan, device: torch.device) -> "Workshop":
        backbone: nn.Module | None = None if plan.blueprint.frozen else network.new_backbone(plan.blueprint)
        model, algorithm = (network.new_network(plan.blueprint, plan.width, backbone), plan.config.make_algorithm())
        layouts = exchange.Layouts.of(plan, algorithm, *network.split_state(model))
        return Workshop(plan, algorithm, Learner(model, plan.blueprint, plan.config.training, device), layouts)


@dataclass(frozen=True)
class Worker:
    workshop: Workshop
    station: int
    holdings: Holdings
    memory: MemoryStore

    def answer(self, task: pb.Task, parts: Mapping[str, Arrays], pulse: Callable[[], None]) -> list[Chunk]:
        """`pulse` is called often, and raises to abandon the work."""
        if task.withhold:
            raise DeclinedError(pb.Refusal.REASON_WITHHELD)
        work = {pb.PHASE_SURVEY: self._survey, pb.PHASE_TRAIN: self._train, pb.PHASE_EVALUATE: self._evaluate}
        with np.errstate(all="ignore"):
            answer = work[task.phase](task, parts, pulse)
        if name := first_not_finite(answer):
            raise DeclinedError(pb.Refusal.REASON_INVALID, f"tensor {name!r} holds NaN or infinity")
        return chunks.encode(answer, compress=self.workshop.plan.config.compression.codec != "none")

    def _site(
        self, task: pb.Task, parts: Mapping[str, Arrays], buffers: Tensors, pulse: Callable[[], None]
    ) -> LocalSite:
        config = self.workshop.plan.config
        return LocalSite(
            self.workshop.learner,
            self.holdings.train,
            classes=len(config.classes),
            seed=seeds.derive(config.seed, "training", task.round, self.station),
            buffers=buffers,
            surveyed=Summand.from_arrays(parts.get(SURVEY, {})),
            pulse=pulse,
        )

    def _survey(self, task: pb.Task, parts: Mapping[str, Arrays], pulse: Callable[[], None]) -> Tensors:
        return (self.workshop.algorithm.survey(self._site(task, parts, Tensors(), pulse)) or Summand()).to_arrays()

    def _train(self, task: pb.Task, parts: Mapping[str, Arrays], pulse: Callable[[], None]) -> Tensors:
        algorithm = self.workshop.algorithm
        state, buffers = exchange.received_state(parts, self.workshop.plan.config.stations.count)
        site, memory = self._site(task, parts, buffers, pulse), self.memory.load(task.last_counted)
        summand = algorithm.contribute(state, memory, site)
        self.memory.save_pending(task.round, task.last_counted, algorithm.remember(state, memory, summand))
        trained = 0 if site.loss is None else site.size
        return exchange.update(summand, site.buffers, (site.loss or 0.0) * trained, trained)

    def _evaluate(self, task: pb.Task, parts: Mapping[str, Arrays], pulse: Callable[[], None]) -> Tensors:
        state, buffers = exchange.received_state({MODEL: parts[MODEL]}, 0)
        return exchange.scores(
            *self.workshop.learner.score(self.holdings.held_out, {**state.weights, **buffers}, pulse)
        )
