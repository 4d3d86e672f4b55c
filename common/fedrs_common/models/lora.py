"""LoRA. Hu et al., "Low-Rank Adaptation of Large Language Models", 2021."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedrs_common.tensors import Arrays, Tensors, layout_of

_DOWN, _UP = ".lora_down", ".lora_up"


class Adapted(nn.Module):
    """A linear layer plus a product of low rank, which starts at zero.

    The layer's tensors keep their names and values, so a station's copy of the published weights still serves.
    """

    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        bound = 1 / math.sqrt(layer.in_features)
        self.lora_down = nn.Parameter(torch.empty(rank, layer.in_features).uniform_(-bound, bound))
        self.lora_up = nn.Parameter(torch.zeros(layer.out_features, rank))

    def forward(self, inputs: Tensor) -> Tensor:
        change = functional.linear(functional.linear(inputs, self.lora_down), self.lora_up)
        return functional.linear(inputs, self.weight, self.bias) + change


def is_adapter(name: str) -> bool:
    return name.endswith((_DOWN, _UP))


def merged(tensors: Arrays) -> Tensors:
    """Return the tensors of the same function with no adapters."""
    plain = Tensors({name: array for name, array in tensors.items() if not is_adapter(name)})
    for layer in (name.removesuffix(_UP) for name in tensors if name.endswith(_UP)):
        # In float64, so that every machine rounds to the same weights, and finds the same hash.
        change = tensors[layer + _UP].astype(np.float64) @ tensors[layer + _DOWN].astype(np.float64)
        weight = plain[f"{layer}.weight"]
        plain[f"{layer}.weight"] = (weight + change).astype(weight.dtype)
    return plain


def carried_over(earlier: Arrays, fresh: Arrays) -> Arrays:
    """The earlier model with adapters like those of `fresh`: its own if they are, or else those, after a merge."""
    theirs, ours = ({name: part[name] for name in filter(is_adapter, part)} for part in (earlier, fresh))
    return earlier if layout_of(theirs) == layout_of(ours) else {**merged(earlier), **ours}
