"""DINOv2. Oquab et al., "Learning Robust Visual Features without Supervision", 2024."""

import math
from functools import partial

from torch import Tensor, nn
from torch.nn import functional

from fedrs_common.models.blueprint import Blueprint, Encoder
from fedrs_common.models.vit import Transformer

_PATCH = 14
_FEWEST_PATCHES_A_SIDE = 8
_SMALL = Encoder(hidden_size=384, num_attention_heads=6, image_size=518, layer_norm_eps=1e-6, patch_size=_PATCH)
_PUBLISHED = {
    "dinov2-small": _SMALL,
    "dinov2-base": _SMALL.model_copy(update={"hidden_size": 768, "num_attention_heads": 12}),
}


def seen_size(size: int) -> int:
    """The side at which images of `size` are encoded.

    A multiple of the patch was chosen for this model. Any other size is that of the files, such as 64 for
    Sentinel-2 chips, which then travel as they are and are enlarged here.
    """
    return size if size % _PATCH == 0 else _PATCH * max(math.ceil(size / _PATCH), _FEWEST_PATCHES_A_SIDE)


class Dinov2(Transformer):
    """For the tokens of chosen blocks, call `forward_intermediates` on `enlarged` pixels."""

    def __init__(self, blueprint: Blueprint) -> None:
        shape = blueprint.encoder or _PUBLISHED[blueprint.name]
        super().__init__(
            blueprint.bands,
            smooths_positions=False,
            img_size=shape.image_size,
            patch_size=_PATCH,
            embed_dim=shape.hidden_size,
            depth=shape.num_hidden_layers,
            num_heads=shape.num_attention_heads,
            init_values=1.0,
            norm_layer=partial(nn.LayerNorm, eps=shape.layer_norm_eps),
            weight_init="skip",
        )
        self._features = blueprint.features

    def enlarged(self, pixels: Tensor) -> Tensor:
        size = [seen_size(side) for side in pixels.shape[2:]]
        return pixels if size == list(pixels.shape[2:]) else functional.interpolate(pixels, size, mode="bicubic")

    def forward(self, pixels: Tensor) -> Tensor:  # type: ignore[override]
        return self.pooled(self._pos_embed(self.patch_embed(self.enlarged(pixels))), self._features)


def backbone(blueprint: Blueprint) -> nn.Module:
    return Dinov2(blueprint)
