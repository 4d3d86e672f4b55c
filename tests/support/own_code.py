"""What a researcher might write, for the tests that name it as module:Name."""

from torch import nn


def normed(blueprint):
    layers = nn.Conv2d(blueprint.bands, 4, 3, stride=2), nn.BatchNorm2d(4), nn.ReLU()
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten())
