"""What is known of a model from its name alone, without importing PyTorch."""

import re
from typing import Any

from fedrs_common.plugins import Registry

TIMM_PREFIX = "timm:"
RESNETS = ("resnet18", "resnet50")
_TIMM_NAMES = {
    "resnet18": "resnet18",
    "resnet50": "resnet50",
    "vit-tiny": "vit_tiny_patch16_224",
    "vit-base": "vit_base_patch16_224",
    "efficientnet-b1": "efficientnet_b1",
    "efficientnet-b3": "efficientnet_b3",
}
_PUBLISHED_WEIGHTS = {
    "mae": "facebook/vit-mae-base",
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "vit-tiny": "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "vit-base": "google/vit-base-patch16-224",
    "efficientnet-b1": "timm/efficientnet_b1.ft_in1k",
    "efficientnet-b3": "timm/efficientnet_b3.ra2_in1k",
}
_FROM_TIMM = f"{__package__}.zoo:backbone"
_REGISTRY = Registry(
    "model",
    {
        "cnn": f"{__package__}.cnn:backbone",
        **dict.fromkeys(_TIMM_NAMES, _FROM_TIMM),
        "mae": f"{__package__}.mae:backbone",
    },
    also=f", and {TIMM_PREFIX}NAME",
)


def timm_name(name: str) -> str | None:
    return name.removeprefix(TIMM_PREFIX) if name.startswith(TIMM_PREFIX) else _TIMM_NAMES.get(name)


def require_known(name: str) -> None:
    if timm_name(name) is None:
        _REGISTRY.find(name)


def backbone_factory(name: str) -> Any:
    return _REGISTRY.load("resnet18" if name.startswith(TIMM_PREFIX) else name)


def takes_patches(name: str) -> bool:
    return name in ("mae", "vit-tiny", "vit-base")


def usual_image_size(name: str) -> int:
    return 224 if takes_patches(name) or (timm_name(name) and name not in RESNETS) else 64


def has_published_weights(name: str) -> bool:
    return name in _PUBLISHED_WEIGHTS or name.startswith(TIMM_PREFIX)


def published_weights(name: str) -> str | None:
    return _PUBLISHED_WEIGHTS.get(name)


def is_hub_name(text: str) -> bool:
    """Whether `text` reads as OWNER/MODEL and not as a path."""
    named = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text) is not None
    return named and not text.endswith((".safetensors", ".pt", ".pth", ".bin", ".ckpt"))
