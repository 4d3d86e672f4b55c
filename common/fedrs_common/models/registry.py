"""What is known of a model from its name alone, without importing PyTorch."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from fedrs_common.plugins import Registry, is_own

PATCH = 16
TIMM_PREFIX = "timm:"
PIXELS = "pixels"

Features: TypeAlias = Literal["cls", "cls+mean", "cls+middle", "deep"]


@dataclass(frozen=True)
class Traits:
    """What a model can do. Code asks these, and never a model's name."""

    module: str | None = None
    """The module of this package that has its `backbone` function. None for a plug-in."""
    timm_name: str | None = None
    weights: str | None = None
    """The name of the model's published weights on the hub."""
    image_size: int = 64
    patch: int | None = None
    """The side of its patches, if it is a transformer."""
    takes_any_size: bool = False
    """Whether it fits images to its patches by itself."""
    unsmoothed_positions: bool = False
    """Whether a new blueprint asks it to resize its position embeddings as `transformers` does, and not as timm."""
    takes_positions: bool = False
    """Whether it can do without some patches."""
    offers_mean: bool = False
    """Whether the mean of its patch tokens can be features."""
    always_pretrained: bool = False
    always_frozen: bool = False
    offers_group_norm: bool = False
    of_pixels: bool = False
    """Whether it judges each pixel by its own values and its neighbours', with no encoder."""


_RESNET = Traits("zoo", offers_group_norm=True)
_VIT = Traits("zoo", image_size=224, patch=PATCH)
_FROM_TIMM = Traits("zoo", image_size=224)
_SELF_SUPERVISED = replace(_VIT, offers_mean=True, always_pretrained=True)
_DINOV2 = replace(_SELF_SUPERVISED, module="dinov2", patch=14, takes_any_size=True)
BUILT_IN = {
    "cnn": Traits("cnn"),
    "resnet18": replace(_RESNET, timm_name="resnet18", weights="timm/resnet18.a1_in1k"),
    "resnet50": replace(_RESNET, timm_name="resnet50", weights="timm/resnet50.a1_in1k"),
    "vit-tiny": replace(
        _VIT, timm_name="vit_tiny_patch16_224", weights="timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"
    ),
    "vit-base": replace(_VIT, module="vit", weights="google/vit-base-patch16-224", unsmoothed_positions=True),
    "efficientnet-b1": replace(_FROM_TIMM, timm_name="efficientnet_b1", weights="timm/efficientnet_b1.ft_in1k"),
    "efficientnet-b3": replace(_FROM_TIMM, timm_name="efficientnet_b3", weights="timm/efficientnet_b3.ra2_in1k"),
    "mae": replace(
        _SELF_SUPERVISED,
        module="mae",
        weights="facebook/vit-mae-base",
        takes_positions=True,
        always_frozen=True,
        unsmoothed_positions=True,
    ),
    "dinov2-small": replace(_DINOV2, weights="facebook/dinov2-small"),
    "dinov2-base": replace(_DINOV2, weights="facebook/dinov2-base"),
    PIXELS: Traits("pixel_backbone", image_size=32, always_frozen=True, of_pixels=True),
}
_REGISTRY = Registry(
    "model",
    {name: f"{__package__}.{traits.module}:backbone" for name, traits in BUILT_IN.items()},
    also=f", and {TIMM_PREFIX}NAME",
)


def traits(name: str) -> Traits:
    if name.startswith(TIMM_PREFIX):
        return replace(_FROM_TIMM, timm_name=name.removeprefix(TIMM_PREFIX))
    return BUILT_IN.get(name, Traits())


def named_with(trait: str) -> str:
    """The built-in models that have it, for a message."""
    *others, last = (name for name, own in BUILT_IN.items() if getattr(own, trait))
    return f"{', '.join(others)} and {last}" if others else last


def require_known(name: str) -> None:
    if traits(name).module is None and not is_own(name):
        _REGISTRY.find(name)


def backbone_factory(name: str) -> Any:
    return _REGISTRY.load("resnet18" if name.startswith(TIMM_PREFIX) else name)


def is_hub_name(text: str) -> bool:
    """Whether `text` reads as OWNER/MODEL and not as a path."""
    named = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text) is not None
    return named and not text.endswith((".safetensors", ".pt", ".pth", ".bin", ".ckpt"))
