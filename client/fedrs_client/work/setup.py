"""What a station works out from a run's plan before it can answer any task."""

from dataclasses import dataclass

import torch

from fedrs_client.work.memory import MemoryStore, personal_tensors
from fedrs_common.algorithms import Algorithm
from fedrs_common.models import network
from fedrs_common.protocol.encodings import Encodings
from fedrs_common.protocol.layouts import Layouts
from fedrs_common.protocol.plan import Plan
from fedrs_common.tensors import Arrays, Tensors
from fedrs_common.training import personal
from fedrs_common.training.learner import Learner


@dataclass(frozen=True)
class WorkerSetup:
    """The part of a worker that does not depend on the station, so that simulated stations can share it."""

    plan: Plan
    algorithm: Algorithm
    learner: Learner
    encodings: Encodings
    frozen: frozenset[str]
    """The names of the backbone's tensors that do not travel in rounds."""
    personal: frozenset[str] = frozenset()
    """The names of the model's tensors that never leave the station."""

    @staticmethod
    def of(plan: Plan, device: torch.device, frozen: Arrays | None = None) -> "WorkerSetup":
        model, algorithm, names = initial_network(plan), plan.config.make_algorithm(), frozenset(frozen or ())
        if frozen and not plan.blueprint.frozen:
            network.load(model.backbone, frozen)
        own = personal.names(plan.config, model, names)
        expected = Layouts.of(plan, algorithm, *network.split_state(model, names, own), own)
        learner = Learner(model, plan.blueprint, plan.config.training, device)
        return WorkerSetup(plan, algorithm, learner, Encodings(plan.config, algorithm, expected), names, own)

    def own_model(self, model: Arrays, memory: MemoryStore, last_counted: int) -> Tensors:
        """Return the coordinator's model with a station's personal tensors, if the algorithm has any."""
        return Tensors({**model, **(personal_tensors(memory, last_counted) if self.personal else {})})


def initial_network(plan: Plan) -> network.Network:
    """The network that the seed gives. Unless the run is pretrained, it is the one that the coordinator began with."""
    blueprint, seed = plan.blueprint, plan.config.seed
    return network.new_network(
        blueprint, plan.width, None if blueprint.frozen else network.new_backbone(blueprint, seed), seed
    )
