"""The head of a model that gives a class for each pixel."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedrs_common.tasks.base import CELLS

_HIDDEN_WIDTH = 256


class Cells(nn.Module):
    """From a grid of features to scores for the cells of each place, which are then spread over the pixels."""

    def __init__(self, width: int, classes: int, image_size: int) -> None:
        super().__init__()
        # Every cell of a class starts alike, so that an untrained head draws no chequerboard.
        start = nn.Linear(width, classes)
        self.weight = nn.Parameter(start.weight.detach()[:, None].repeat(1, CELLS**2, 1))
        self.bias = nn.Parameter(torch.zeros(classes, CELLS**2))
        self._size = image_size

    def forward(self, features: Tensor) -> Tensor:
        scores = functional.linear(features, self.weight.flatten(0, 1), self.bias.flatten())
        cells = functional.pixel_shuffle(scores.permute(0, 3, 1, 2), CELLS)
        return functional.interpolate(cells, (self._size, self._size), mode="bilinear")


def cell_head(width: int, classes: int, image_size: int, *, hidden: bool) -> nn.Module:
    if not hidden:
        return Cells(width, classes, image_size)
    return nn.Sequential(nn.Linear(width, _HIDDEN_WIDTH), nn.ReLU(), Cells(_HIDDEN_WIDTH, classes, image_size))
