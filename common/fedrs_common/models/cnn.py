"""The small network of FedRS-Bench: two 5x5 convolutions and two dense layers."""

from collections import OrderedDict

from torch import nn

from fedrs_common.models.blueprint import Blueprint


def backbone(blueprint: Blueprint) -> nn.Module:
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
