"""Feature maps with their bands last in memory, which is faster, for modules that were not written for it."""

from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn


def lay_out(module: nn.Module, layout: torch.memory_format) -> None:
    """`Module.to` would refuse a module with a convolution in three dimensions."""
    for tensor in chain(module.parameters(), module.buffers()):
        if tensor.ndim == 4:
            tensor.data = tensor.data.to(memory_format=layout)


def tolerate_bands_last(backbone: nn.Module, images: Tensor) -> None:
    """`x.view(len(x), -1)` fails on such maps. A backbone that fails on them is given ordinary ones."""
    if not _runs(backbone, images):  # The fault is another, and is reported when its features are measured.
        return
    lay_out(backbone, torch.channels_last)
    if not _runs(backbone, images.to(memory_format=torch.channels_last)):
        backbone.register_forward_pre_hook(_ordinary_inputs)
        for layer in backbone.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                layer.register_forward_hook(_ordinary_output)
    lay_out(backbone, torch.contiguous_format)


def _runs(backbone: nn.Module, images: Tensor) -> bool:
    try:
        with torch.no_grad():
            backbone.eval()(images)
    except Exception:  # The code is not ours, and may raise anything.
        return False
    return True


def _ordinary_inputs(module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return inputs[0].contiguous(), *inputs[1:]


def _ordinary_output(module: nn.Module, inputs: tuple[Any, ...], output: Tensor) -> Tensor:
    return output.contiguous()
