"""Convolutions that give a single pixel, as in a ResNet's last stage on chips of 32 pixels.

Most of such a kernel lies over padding. On a CPU, PyTorch can still spend half of a training step on it.
"""

from torch import Tensor, nn
from torch.nn import functional


def skip_padding(network: nn.Module) -> None:
    """Train without the products that are known to be zero. Weights keep their names and shapes."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and _is_plain(layer):
            layer.__class__ = _Conv2d


def _is_plain(layer: nn.Conv2d) -> bool:
    padded_with_zeros = layer.padding_mode == "zeros" and isinstance(layer.padding, tuple) and any(layer.padding)
    return padded_with_zeros and layer.groups == 1 and layer.dilation == (1, 1)


class _Conv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        rows, columns = self._taps(input, -2), self._taps(input, -1)
        if not self.training or rows is None or columns is None:
            return super().forward(input)
        # The bands go last, which is how the weights lie in memory.
        kernel = self.weight.movedim(1, -1)[:, rows, columns].flatten(1)
        return functional.linear(input.movedim(-3, -1).flatten(-3), kernel, self.bias)[..., None, None]

    def _taps(self, maps: Tensor, axis: int) -> slice | None:
        """The part of the kernel that lies over the map, if it covers the map and fits in only one place."""
        side, padding = maps.shape[axis], int(self.padding[axis])
        slack = side + 2 * padding - self.kernel_size[axis]
        return slice(padding, padding + side) if 0 <= slack <= padding and slack < self.stride[axis] else None
