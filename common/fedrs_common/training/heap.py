"""Keeping the C heap from giving memory back between training steps."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MEGABYTE = 1 << 20
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@contextmanager
def retained() -> Iterator[None]:
    """Each step frees its activations, and glibc would return them to the kernel and fault them in again.

    They are returned once, at the end, so that an idle station stays small.
    """
    if _GLIBC is None:
        yield
        return
    _GLIBC.mallopt(_M_MMAP_THRESHOLD, 32 * _MEGABYTE)
    _GLIBC.mallopt(_M_TRIM_THRESHOLD, 256 * _MEGABYTE)
    try:
        yield
    finally:
        _GLIBC.malloc_trim(0)
