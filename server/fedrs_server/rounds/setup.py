"""Everything that is fixed before the first round."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import nn

from fedrs_common.algorithms import Algorithm
from fedrs_common.config import Config
from fedrs_common.errors import InputError
from fedrs_common.models import network
from fedrs_common.models.registry import is_hub_name
from fedrs_common.protocol import layouts
from fedrs_common.protocol.encodings import Encodings
from fedrs_common.protocol.plan import Plan
from fedrs_common.releases import FROZEN_APART, RELEASE
from fedrs_common.tensors import Tensors, layout_of, sha256
from fedrs_common.training import examples, feature_store, features, initial_model
from fedrs_common.training.examples import Encode
from fedrs_common.training.initial_model import InitialModel
from fedrs_common.training.learner import Learner
from fedrs_server.rounds.accountant import Budget
from fedrs_server.rounds.test_sets import TestSets
from fedrs_server.store.checkpoints import Checkpoint, Tally
from fedrs_server.store.run_folder import Run, RunFolder


@dataclass(frozen=True)
class Setup:
    config: Config
    plan: Plan
    origin: InitialModel
    frozen: Tensors
    algorithm: Algorithm
    encodings: Encodings
    examiner: TestSets | None
    """None if the stations do the scoring."""
    encoder: Callable[[], Encode | None]
    """Puts the frozen backbone, if there is one, on the device."""
    budget: Budget | None
    parameters: int
    """How many the rounds train."""


def prepare(
    run: Run, folder: RunFolder, device: torch.device, features_in: Path | None = None
) -> tuple[Setup, Checkpoint]:
    """Build the model and the test set, and return them with the checkpoint to go on from.

    `features_in` is a folder in which runs share their features.
    """
    config = run.config
    start = initial_model.build(config)
    frozen = Tensors()
    if start.frozen is not None or run.began >= FROZEN_APART:
        frozen = network.frozen_part(start.network.backbone if start.frozen is None else start.frozen, start.blueprint)
    restored, told, budget = folder.restore(), _for_stations(config), None
    if config.private:
        budget = Budget(config, folder.privacy, restored.tally if restored else Tally())
        told = told.changed("privacy", noise_multiplier=budget.noise_multiplier)
    plan = Plan(
        run_id=run.id,
        release=RELEASE,
        began=run.began,
        config=told,
        blueprint=start.blueprint,
        width=start.width,
        backbone_sha256=sha256(frozen) if frozen else "",
    )
    algorithm = config.make_algorithm()
    weights, buffers = network.split_state(start.network, frozen)
    checkpoint = restored or Checkpoint(
        algorithm.start(weights, config.stations.count), buffers, Tally(backbone_sha256=plan.backbone_sha256)
    )
    if checkpoint.state.stations < config.stations.count:
        checkpoint = replace(checkpoint, state=algorithm.grown(checkpoint.state, config.stations.count))
    same_shape = layout_of(checkpoint.state.weights) == layout_of(weights)
    if not same_shape or checkpoint.tally.backbone_sha256 != plan.backbone_sha256:
        raise InputError(
            f"{folder.path} holds a run that began from other pretrained weights. "
            "Restore them to resume it, or choose another folder."
        )
    if config.private and any(
        isinstance(module, nn.modules.batchnorm._BatchNorm) for module in start.network.modules()
    ):
        raise InputError(
            f"{config.model.name} has BatchNorm, whose statistics would leave a station without noise. "
            "Under feddp, use a ResNet with model.norm = 'group', a model without it, or model.frozen = true."
        )
    encodings = Encodings(plan.config, algorithm, layouts.Layouts.of(plan, algorithm, weights, buffers))

    def encoder() -> Encode | None:
        encode = None if start.frozen is None else features.encoder(start.frozen, plan.blueprint, device)
        if encode is None or features_in is None:
            return encode
        return feature_store.remembering(encode, features_in / examples.cache_key(device.type, plan))

    examiner = None
    if config.data.test_path:
        learner = Learner(start.network, plan.blueprint, config.training, device)
        examiner = TestSets(config, plan, learner, encoder(), folder.state / "test-set")
    parameters = sum(array.size for array in weights.values())
    return Setup(config, plan, start, frozen, algorithm, encodings, examiner, encoder, budget, parameters), checkpoint


def _for_stations(config: Config) -> Config:
    """Keep whether each path is set, but not what it is. Name the weights if the hub has them."""
    source = initial_model.weights_source(config)
    data = config.data
    return config.changed("data", path=data.path and "dealt", test_path=data.test_path and "elsewhere").changed(
        "model", weights=source if source and is_hub_name(source) else None, pretrained=False
    )
