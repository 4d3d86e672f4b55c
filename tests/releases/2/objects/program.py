"""A run from Python objects. Release 2 ran `simulate(folder, rounds=1)`, and left the folder `run`."""

import torch
from torch import nn
from torch.utils.data import TensorDataset

import fedrs


class Halved(fedrs.FedAvg):
    def train(self, state, memory, site):
        return site.fit(state.weights, lr=site.lr / 2)


def pooled():
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 4))


def shades(first):
    """Class 1 is the brighter."""
    labels = torch.arange(4) % 2
    levels = (first + torch.arange(4) + 128 * labels) / 255
    return TensorDataset(levels.view(-1, 1, 1, 1).expand(-1, 3, 16, 16), labels)


def simulate(out, rounds, **other):
    objects = {"algorithm": Halved, "model": pooled, "stations": [shades(0), shades(10)], "test": shades(20)}
    return fedrs.simulate({"training": {"rounds": rounds, "epochs": 1}}, out, **objects | other)
