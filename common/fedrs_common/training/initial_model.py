"""The model that a run starts from."""

import logging
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import ValidationError
from torch import nn

from fedrs_common.config import Config
from fedrs_common.errors import InputError
from fedrs_common.models import network, weights
from fedrs_common.models.blueprint import IMAGENET_MEAN, IMAGENET_STD, Blueprint, Encoder
from fedrs_common.training import earlier_model
from fedrs_common.training.earlier_model import EarlierModel

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class InitialModel:
    blueprint: Blueprint
    width: int
    """Of the backbone's features."""
    network: network.Network
    frozen: nn.Module | None
    """The backbone, if it is no part of `network`."""


def weights_source(config: Config) -> str | None:
    """The pretrained weights that the run needs. One that continues from an earlier model needs none."""
    model = config.model
    if model.weights is not None or model.start_from is not None or not model.starts_from_weights:
        return model.weights
    if model.traits.weights:
        return model.traits.weights
    from fedrs_common.models import zoo  # timm takes seconds to import, and the CNN does without it.

    return zoo.published_weights(model.name)


def build(config: Config) -> InitialModel:
    if config.model.start_from is not None:
        return continued(config, earlier_model.read(Path(config.model.start_from)))
    if warning := config.model.warning or earlier_model.dropped_head_warning(config):
        log.warning("%s", warning)
    source = weights_source(config)
    pretrained = weights.locate(source) if source else None
    blueprint = _blueprint(config, pretrained.settings if pretrained else {})
    backbone = network.new_backbone(blueprint, config.seed)
    if pretrained:
        network.load(backbone, pretrained.fitted(network.layout(backbone)), share=blueprint.frozen)
    return _with_new_head(backbone, blueprint, config.seed)


def continued(config: Config, earlier: EarlierModel) -> InitialModel:
    """The earlier model, with a row in its head for each of this run's classes."""
    earlier_model.require_fit(earlier, config)
    own = {"classes": tuple(config.classes), "frozen": config.model.head_only, "pixel_max": _pixel_max(config)}
    blueprint = earlier.blueprint.model_copy(update=own)
    backbone = network.new_backbone(blueprint, config.seed)
    old = network.restored(backbone, earlier.blueprint, earlier.tensors)
    start = _with_new_head(backbone, blueprint, config.seed)
    start.network.take_head(old, earlier_model.rows_by_class(earlier.blueprint.classes, config))
    return start


def _with_new_head(backbone: nn.Module, blueprint: Blueprint, seed: int) -> InitialModel:
    width = network.feature_width(backbone, blueprint)
    trained = network.new_network(blueprint, width, None if blueprint.frozen else backbone, seed)
    return InitialModel(blueprint, width, trained, backbone if blueprint.frozen else None)


def _pixel_max(config: Config) -> int:
    return 255 if config.data.scale is None else 65535


def _blueprint(config: Config, published: dict[str, Any]) -> Blueprint:
    model = config.model
    # Weights only work on inputs scaled as in their training. timm and transformers each say how.
    timm_settings = published.get("pretrained_cfg", {})
    scaling: dict[str, Any] = {}
    for key, usual in (("mean", IMAGENET_MEAN), ("std", IMAGENET_STD)):
        values = getattr(config.data, key) or published.get(f"image_{key}") or timm_settings.get(key) or usual
        scaling[key] = values if len(values) == config.data.channels else [fmean(values)] * config.data.channels
    if model.traits.patch and published.get("patch_size", model.traits.patch) != model.traits.patch:
        raise InputError(
            f"The config.json of the weights does not fit {model.name}: patch_size is {published['patch_size']}, "
            f"and the model's is {model.traits.patch}. Check model.name and model.weights."
        )
    try:
        return Blueprint(
            name=model.name,
            classes=tuple(config.classes),
            image_size=config.image_size,
            frozen=model.head_only,
            head=config.head,
            features=model.features,
            norm=model.norm,
            encoder=Encoder(**published) if model.traits.patch and "hidden_size" in published else None,
            pixel_max=_pixel_max(config),
            **scaling,
        )
    except ValidationError as error:
        finding = error.errors()[0]
        raise InputError(
            f"The config.json of the weights does not fit {model.name}: {finding['loc'][0]}: {finding['msg']}."
        ) from None
