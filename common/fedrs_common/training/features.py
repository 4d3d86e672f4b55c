"""Running a frozen backbone, which happens once for each image."""

import torch
from torch import nn

from fedrs_common.models.blueprint import Blueprint
from fedrs_common.models.network import Normalise
from fedrs_common.tensors import Array
from fedrs_common.training.examples import Encode


def encoder(backbone: nn.Module, blueprint: Blueprint, device: torch.device) -> Encode:
    backbone = backbone.to(device).eval()
    normalise = Normalise(blueprint).to(device)

    @torch.inference_mode()
    def encode(pixels: Array, positions: Array | None) -> Array:
        inputs = [normalise(torch.from_numpy(pixels).to(device))]
        if positions is not None:
            inputs.append(torch.from_numpy(positions).to(device))
        features: Array = backbone(*inputs).cpu().numpy()
        return features

    return encode
