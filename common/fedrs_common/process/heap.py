"""Keeping glibc from returning memory to the kernel only to fault it in again a moment later."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MEGABYTE = 1 << 20
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_users: list[None] = []
_FOR_MESSAGES = {"blocks_up_to": 3, "in_all": 8}
_when_idle = dict(_FOR_MESSAGES)


def _keep(*, blocks_up_to: int, in_all: int) -> None:
    if _GLIBC is not None:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, blocks_up_to * _MEGABYTE)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, in_all * _MEGABYTE)


def reuse_message_buffers() -> None:
    """Protobuf serialises a chunk in a buffer of up to twice its size, and a few more bytes."""
    _when_idle.update(_FOR_MESSAGES)
    _keep(**_when_idle)


def reuse_tensors(model_bytes: int) -> None:
    """For a coordinator, which frees each answer just before it decodes the next."""
    _when_idle.update(blocks_up_to=32, in_all=16 + 3 * model_bytes // _MEGABYTE)
    _keep(**_when_idle)


def share_among_threads() -> None:
    """For a coordinator, which then decodes answers where it buffered their uploads. Call it before they start."""
    if _GLIBC is not None:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


@contextmanager
def retained() -> Iterator[None]:
    """Each batch frees its activations. They are returned once, after the last, so an idle station is small."""
    _users.append(None)
    _keep(blocks_up_to=32, in_all=256)
    try:
        yield
    finally:
        _users.pop()
        if not _users and _GLIBC is not None:
            _keep(**_when_idle)
            _GLIBC.malloc_trim(0)
