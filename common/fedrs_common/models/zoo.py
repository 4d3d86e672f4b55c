"""Backbones from timm."""

from functools import partial
from typing import Any

import timm
from torch import nn

from fedrs_common.errors import InputError, suggestion
from fedrs_common.models import registry
from fedrs_common.models.blueprint import Blueprint

# Two groups, as in Hsieh et al., "The Non-IID Data Quagmire of Decentralized Machine Learning", 2020.
_GROUPS = 2


def architecture(model_name: str) -> str:
    """Return timm's name for a model. It never names a hub repository, which timm would fetch a config from."""
    name = registry.traits(model_name).timm_name or ""
    if ":" in name or not timm.is_model(name):
        hint = suggestion(name, timm.list_models())
        raise InputError(f"timm has no model {name!r}.{hint} `timm.list_models()` gives their names.")
    return name


def published_weights(model_name: str) -> str:
    try:
        published = timm.get_pretrained_cfg(architecture(model_name))
    except RuntimeError as error:
        raise InputError(f"timm knows no such weights for {model_name}: {error}") from error
    if published is None or not published.hf_hub_id:
        raise InputError(f"timm knows no pretrained weights for {model_name}. Name some in model.weights.")
    return str(published.hf_hub_id)


def backbone(blueprint: Blueprint) -> nn.Module:
    name = architecture(blueprint.name).partition(".")[0]
    options: dict[str, Any] = {}
    if blueprint.norm == "group":
        options["norm_layer"] = lambda channels, **placement: nn.GroupNorm(_GROUPS, channels, **placement)
    if registry.traits(blueprint.name).patch:
        options["dynamic_img_size"] = True
    if blueprint.encoder is not None:
        options["norm_layer"] = partial(nn.LayerNorm, eps=blueprint.encoder.layer_norm_eps)
    model: nn.Module = timm.create_model(name, num_classes=0, in_chans=blueprint.bands, **options)
    return model
