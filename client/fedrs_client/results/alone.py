"""The model that a station would have had from its own images only. Nothing of it is ever sent."""

import logging
from dataclasses import dataclass

from fedrs_client.work.setup import initial_network
from fedrs_client.work.worker import Worker
from fedrs_common import seeds
from fedrs_common.algorithms.base import Summand
from fedrs_common.errors import FedrsError, InputError
from fedrs_common.models import network, weights
from fedrs_common.models.registry import is_hub_name
from fedrs_common.tensors import Tensors, first_not_finite
from fedrs_common.training.site import LocalSite

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Alone:
    model: Tensors
    how: str
    """A sentence for the report."""


def solved(worker: Worker) -> Alone:
    """For a closed-form head: the federation's own solve, from this station's sums."""
    setup, examples = worker.setup, worker.examples.train
    start, buffers = network.split_state(initial_network(setup.plan), setup.frozen)
    site = LocalSite(setup.learner, examples, len(examples), 0, buffers, Summand(), lambda: None)
    exact = setup.plan.config.changed("privacy", epsilon=None).make_algorithm()  # Nothing of it leaves.
    state = exact.start(start, 1)
    state = exact.update(state, exact.contribute(state, {}, site))
    how = f"the same head, solved from this station's {len(examples):,} training images, with no noise."
    return Alone(_finite(Tensors({**state.weights, **buffers})), how)


def trained(worker: Worker, rounds: int, given: str | None) -> Alone:
    """The run's recipe for that many rounds, with the station's own seeds. `given` names pretrained weights."""
    setup, examples = worker.setup, worker.examples.train
    config, model = setup.plan.config, initial_network(setup.plan)
    origin = "on the run's frozen backbone" if setup.plan.blueprint.frozen else _load_start(worker, model, given)
    own, buffers = network.split_state(model, setup.frozen)
    epochs = rounds * config.training.epochs
    log.info("Training alone for %d epochs, for the report", epochs)
    for number in range(1, rounds + 1):
        seed = seeds.derive(config.seed, "training", number, worker.station)
        result = setup.learner.train(examples, own, buffers, seed=seed, lr=config.training.lr_in(number))
        own, buffers = _finite(result.weights), result.buffers
    how = f"the same model, trained for {epochs:,} epochs on this station's {len(examples):,} images, {origin}."
    return Alone(Tensors({**own, **buffers}), how)


def _load_start(worker: Worker, model: network.Network, given: str | None) -> str:
    """Load the pretrained weights, if the station can get any, and say what the model starts from."""
    published = worker.setup.plan.config.model.weights or ""
    try:
        # The station's operator may name a path. The coordinator may name only a hub model.
        found = weights.locate(given) if given else weights.from_hub(published) if is_hub_name(published) else None
        if found is not None:
            network.load(model.backbone, found.fitted(network.layout(model.backbone)))
            return f"from the weights of {given or published}"
    except InputError as error:
        log.warning("%s", error)
    return "from random weights. If the federation began from pretrained ones, name them with --weights to be fair"


def _finite(model: Tensors) -> Tensors:
    if first_not_finite(model):
        raise FedrsError("its weights became NaN or infinite")
    return model
