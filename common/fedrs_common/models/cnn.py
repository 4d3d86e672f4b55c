"""The small network of FedRS-Bench: two 5x5 convolutions and two dense layers."""

from collections import OrderedDict
from itertools import pairwise

from torch import nn

from fedrs_common.models.blueprint import Blueprint


def backbone(blueprint: Blueprint) -> nn.Module:
    if blueprint.task.per_pixel:
        return _convolutions(blueprint.bands)
    side = ((blueprint.image_size - 4) // 2 - 4) // 2
    # Pooling before the ReLU gives the same values as after it, with a quarter of the ReLU's work.
    layers = OrderedDict(
        conv1=nn.Conv2d(blueprint.bands, 6, 5),
        pool1=nn.MaxPool2d(2),
        relu1=nn.ReLU(),
        conv2=nn.Conv2d(6, 16, 5),
        pool2=nn.MaxPool2d(2),
        relu2=nn.ReLU(),
        flatten=nn.Flatten(),
        dense1=nn.Linear(16 * side * side, 120),
        relu3=nn.ReLU(),
        dense2=nn.Linear(120, 84),
        relu4=nn.ReLU(),
    )
    return nn.Sequential(layers)


def _convolutions(bands: int) -> nn.Module:
    """For a class for each pixel: a place for every 8, with no dense layer, and padded so that the grid stays put."""
    layers: list[nn.Module] = []
    for before, after in pairwise((bands, 16, 32, 64)):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(64, 64, 3, padding=1), nn.ReLU())
