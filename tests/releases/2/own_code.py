"""Plug-ins as a user of release 2 wrote them from docs/extending.md. The fixtures name them, so they never change."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from torch import nn

from fedrs import Algorithm, Summand, Tensors


class Grid(nn.Module):
    """Eight features for every 4 by 4 pixels. It works in float64, so every processor gives the same float32."""

    def __init__(self):
        super().__init__()
        filters = np.random.RandomState(0).normal(0, 0.1, (8, 3, 4, 4))
        self.filters = nn.Parameter(torch.tensor(filters, dtype=torch.float32))

    def exact(self, images):
        return torch.tanh(nn.functional.conv2d(images.double(), self.filters.double(), stride=4))

    def forward(self, images):
        return self.exact(images).float()


class Pooled(Grid):
    """The mean of the grid's features over the image."""

    def forward(self, images):
        return self.exact(images).mean(dim=(2, 3)).float()


class NearestMean(Algorithm):
    """Give an image the class whose mean feature vector is nearest to its own."""

    closed_form = True
    class_axes: ClassVar = {"totals": 0, "members": 0}

    def contribute(self, state, memory, site):
        totals, members = np.zeros(state.weights["head.weight"].shape), np.zeros(state.weights["head.bias"].shape)
        for features, labels in site.features():
            np.add.at(totals, labels, features)
            np.add.at(members, labels, 1)
        return Summand(statistics={"totals": totals, "members": members})

    def update(self, state, total):
        sums = Tensors(total.statistics) + state.private.get("sums", 0.0)
        means = sums["totals"] / np.maximum(sums["members"], 1)[:, None]
        head = Tensors({"head.weight": means, "head.bias": -0.5 * (means**2).sum(axis=1)})
        return replace(state, weights=head.map(lambda array: array.astype(np.float32)), private={"sums": sums})
