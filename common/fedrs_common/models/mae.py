"""The encoder of a masked autoencoder (He et al., 2022), run over the visible patches only."""

from functools import partial

import torch
from torch import Tensor, nn

from fedrs_common.models.blueprint import Blueprint, Encoder
from fedrs_common.models.registry import PATCH
from fedrs_common.models.vit import Transformer


class MaskedEncoder(Transformer):
    """Takes the positions of its patches as an input. Nothing is masked at random here."""

    def __init__(self, blueprint: Blueprint) -> None:
        shape = blueprint.encoder or Encoder()
        super().__init__(
            blueprint.bands,
            smooths_positions=not blueprint.unsmoothed_positions,
            img_size=shape.image_size,
            embed_dim=shape.hidden_size,
            depth=shape.num_hidden_layers,
            num_heads=shape.num_attention_heads,
            mlp_ratio=shape.intermediate_size / shape.hidden_size,
            norm_layer=partial(nn.LayerNorm, eps=shape.layer_norm_eps),
            weight_init="skip",
        )
        self._grid = [blueprint.image_size // PATCH] * 2
        self._features = blueprint.features

    def forward(self, pixels: Tensor, positions: Tensor | None = None) -> Tensor:  # type: ignore[override]
        """Encode whole images, or strips of patches that came from `positions`."""
        tokens = self.patch_embed.proj(pixels).flatten(2).transpose(1, 2)
        places = self.places(self._grid)
        tokens = tokens + (places[1:] if positions is None else places[1:][positions])
        first = (self.cls_token + places[0]).expand(tokens.shape[0], -1, -1)
        return self.pooled(torch.cat([first, tokens], dim=1), self._features)


def backbone(blueprint: Blueprint) -> nn.Module:
    return MaskedEncoder(blueprint)
