"""A backbone for segmentation: a grid of features from several depths, beside the colours under each place."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedrs_common.errors import InputError
from fedrs_common.models import registry
from fedrs_common.models.bands import WithAllBands
from fedrs_common.models.blueprint import Blueprint
from fedrs_common.tasks.base import CELLS

_STAGES = 4


class Grid(WithAllBands):
    """Gives images, rows, columns and features."""

    def __init__(self, rgb: nn.Module, blueprint: Blueprint) -> None:
        super().__init__(rgb, blueprint)
        self._name, self._is_transformer = blueprint.name, bool(registry.traits(blueprint.name).patch)
        self._is_deep = blueprint.features == "deep"

    def forward(self, pixels: Tensor, *positions: Tensor) -> Tensor:
        maps = self._maps(self.picture(pixels))
        # A convolutional network's last stage is too coarse to draw with, and those before the next are large.
        side = maps[-min(2, len(maps))].shape[2:]
        # A place says what is there. Its colours, cell by cell, say where the edge runs, and bring in every band.
        colours = functional.pixel_unshuffle(_resized(pixels, [CELLS * length for length in side]), CELLS)
        return torch.cat([*(_resized(one.float(), list(side)) for one in maps), colours], dim=1).permute(0, 2, 3, 1)

    def _maps(self, picture: Tensor) -> list[Tensor]:
        encoder: Any = self.rgb
        if not hasattr(encoder, "forward_intermediates"):
            if not isinstance(features := encoder(picture), Tensor) or features.ndim != 4:
                raise InputError(
                    f"{self._name} gives no grid of features, which data.task = 'segment' needs. Use dinov2-small, a "
                    "ResNet, the CNN, or a backbone that gives features, rows and columns."
                )
            return [features]
        if not self._is_transformer:
            return list(encoder.forward_intermediates(picture, intermediates_only=True))[-_STAGES:]
        depth = len(encoder.blocks)
        # Early blocks know texture and edges, and the last knows objects.
        blocks = sorted({max(depth // 4, 1) - 1, max(2 * depth // 3, 1) - 1, depth - 1})
        if self._is_deep:
            blocks = sorted({max(depth * quarter // 4, 1) - 1 for quarter in range(1, 5)})
        picture = encoder.enlarged(picture) if hasattr(encoder, "enlarged") else picture
        return list(encoder.forward_intermediates(picture, indices=blocks, norm=True, intermediates_only=True))


def _resized(maps: Tensor, size: list[int]) -> Tensor:
    if list(maps.shape[2:]) == size:
        return maps
    # To a whole multiple first, since ONNX has no pooling over windows of unequal sizes.
    factor = -(-maps.shape[2] // size[0])
    return functional.avg_pool2d(functional.interpolate(maps, [factor * n for n in size], mode="bilinear"), factor)
