"""The features of `pixels` as a PyTorch module, for scoring, training and export."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedrs_common.models.blueprint import Blueprint
from fedrs_common.models.pixels.features import Features

_PIXELS_AT_A_TIME = 1024


class Backbone(nn.Module):
    """Gives images, rows, columns and features, or for a table's rows one vector each."""

    projection: Tensor

    def __init__(self, features: Features) -> None:
        super().__init__()
        self._features = features
        self.register_buffer("projection", torch.tensor(features.projection), persistent=False)

    def forward(self, planes: Tensor) -> Tensor:
        tents = self._tents(self._inputs(planes))
        return tents if self._features.has_neighbours else tents.flatten(1)

    def through(self, head: nn.Module, planes: Tensor) -> Tensor:
        """Return a head's outputs for each pixel, a few rows at a time, as all features at once could fill memory."""
        rows = self._inputs(planes).split(max(1, _PIXELS_AT_A_TIME // planes.shape[3]), dim=1)
        return torch.cat([head(self._tents(some)) for some in rows], dim=1)

    def _inputs(self, planes: Tensor) -> Tensor:
        padded = functional.pad(planes, (self._features.reach,) * 4)
        return torch.cat(self._features.inputs(padded), dim=1).permute(0, 2, 3, 1)

    def _tents(self, inputs: Tensor) -> Tensor:
        return self._features.height * (1 - (inputs @ self.projection).abs()).clamp(min=0)


def backbone(blueprint: Blueprint) -> nn.Module:
    assert blueprint.pixel_features is not None
    return Backbone(blueprint.pixel_features)
