"""A random rotation, after which all values of a vector are about equally large and none is an outlier."""

import numpy as np

from fedrs_common.privacy.sketches import public_signs
from fedrs_common.tensors import Array

_ODD_FACTORS: list[int] = [3**i * 5**j * 7**k for i in range(5) for j in range(4) for k in range(3)]


def rotated_size(size: int) -> int:
    """Return the least length that holds `size` values and has only small factors, as a fast transform needs."""
    pairs = -(-size // 2)
    return 2 * min(odd << (-(-pairs // odd) - 1).bit_length() for odd in _ODD_FACTORS)


def rotated(values: Array, *purpose: int | str) -> Array:
    """Apply random signs, and then a Fourier transform that takes each two float32 values for a complex one."""
    signed = np.zeros(rotated_size(values.size), np.float32)
    np.multiply(values, public_signs(values.size, *purpose), out=signed[: values.size])
    pairs: Array = signed.view(np.complex64)
    return np.fft.fft(pairs, norm="ortho", out=pairs).view(np.float32)


def restored(values: Array, size: int, *purpose: int | str) -> Array:
    """Undo `rotated`."""
    signed: Array = np.fft.ifft(values.view(np.complex64), norm="ortho").view(np.float32)[:size]
    signed *= public_signs(size, *purpose)
    return signed
