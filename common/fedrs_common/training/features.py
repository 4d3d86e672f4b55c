"""Running a frozen backbone, which happens once for each image."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fedrs_common.models.blueprint import Blueprint
from fedrs_common.models.network import Normalise
from fedrs_common.tensors import Array
from fedrs_common.training.examples import Encode

_ONEDNN_LINEAR = getattr(torch.ops.mkldnn, "_linear_pointwise", None)


class _FastLinear(TorchFunctionMode):
    """PyTorch gives linear layers to MKL, which on AMD processors takes twice as long as oneDNN."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is functional.linear and _ONEDNN_LINEAR and len(args) == 3 and args[0].is_cpu:
            return _ONEDNN_LINEAR(*args, "none", [], "")
        return func(*args, **kwargs or {})


class _HalfLinear(TorchFunctionMode):
    """Linear layers multiply in bfloat16, and all else stays in float32."""

    def __init__(self) -> None:
        super().__init__()
        self._rounded: dict[torch.Tensor, torch.Tensor] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is functional.linear and len(args) == 3 and isinstance(args[1], nn.Parameter) and args[0].is_cpu:
            inputs, weight, bias = args
            if weight not in self._rounded:
                self._rounded[weight] = weight.bfloat16()
            return func(inputs.bfloat16(), self._rounded[weight], None if bias is None else bias.bfloat16()).float()
        return func(*args, **kwargs or {})


def encoder(backbone: nn.Module, blueprint: Blueprint, device: torch.device, precision: str = "float32") -> Encode:
    has_bfloat16 = getattr(torch.cpu, "get_capabilities", dict)().get("avx512_bf16")
    mode = _HalfLinear() if precision == "auto" and has_bfloat16 else _FastLinear()
    backbone = backbone.to(device).eval()
    normalise = Normalise(blueprint).to(device)

    @torch.inference_mode()
    def encode(pixels: Array, positions: Array | None) -> Array:
        inputs = [normalise(torch.from_numpy(pixels).to(device))]
        if positions is not None:
            inputs.append(torch.from_numpy(positions).to(device))
        with mode:
            features: Array = backbone(*inputs).cpu().numpy()
        return features

    return encode
