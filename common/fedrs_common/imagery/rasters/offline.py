"""Keeping GDAL off the network while it reads a user's file, whatever addresses the file names.

rasterio and pyogrio each bring a GDAL of their own, and neither offers these switches, so they are set through GDAL's C
functions. They hold for one thread and one read, and so leave alone a program that uses GDAL beside fedrs.
"""

import ctypes
import functools
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

_SETTINGS = {
    # /vsicurl/, /vsis3/ and their like open no file but this one.
    b"CPL_VSIL_CURL_ALLOWED_FILENAME": b"none",
    # Drivers that call curl by themselves fail on a proxy of a kind that it does not know, before it connects.
    b"GDAL_HTTP_PROXY": b"offline://none",
    b"GDAL_HTTPS_PROXY": b"offline://none",
    # Other threads would lack these settings.
    b"VRT_NUM_THREADS": b"1",
}
_REMOTE_GRID = re.compile(r'(?:grids=\S*?|(?:PARAMETERFILE\[|EXTENSION\[)"[^"]*",\s*"[^"]*?)(https?://[^\s",]*)')
# It is called with more arguments, which C lets it ignore.
_Fetch = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)


class _Result(ctypes.Structure):
    """The start of GDAL's CPLHTTPResult, and room for its other fields."""

    _fields_ = (("status", ctypes.c_int), ("others", ctypes.c_void_p * 16))


class _Gdal(threading.local):
    """One copy of GDAL, as one thread sees it."""

    def __init__(self, linked_file: str) -> None:
        self.refused: list[str] = []
        self.reads = 0
        self._before: dict[bytes, bytes | None] = {}
        self._callback = _Fetch(self._refuse)
        self._library = ctypes.CDLL(linked_file)
        self._library.CPLCalloc.restype = ctypes.c_void_p
        self._library.CPLGetThreadLocalConfigOption.restype = ctypes.c_char_p

    def _refuse(self, address: bytes) -> int:
        """Return a failed result for GDAL to free. Given none, it would fetch the address by itself."""
        if address:
            self.refused.append(address.decode(errors="replace"))
        result: int = self._library.CPLCalloc(ctypes.c_size_t(1), ctypes.c_size_t(ctypes.sizeof(_Result)))
        _Result.from_address(result).status = 1
        return result

    def disconnect(self) -> None:
        self.refused = []
        self._before = {name: self._library.CPLGetThreadLocalConfigOption(name, None) for name in _SETTINGS}
        for name, value in _SETTINGS.items():
            self._library.CPLSetThreadLocalConfigOption(name, value)
        self._library.CPLHTTPPushFetchCallback(self._callback, None)

    def reconnect(self) -> None:
        self._library.CPLHTTPPopFetchCallback()
        for name, value in self._before.items():
            self._library.CPLSetThreadLocalConfigOption(name, value)


_gdal = functools.cache(_Gdal)


@contextmanager
def disconnected(extension: ModuleType) -> Iterator[list[str]]:
    """Cut off the GDAL that a compiled module is linked to. Yield a list that gains each address that it asks for."""
    gdal = _gdal(extension.__file__)
    if not gdal.reads:
        gdal.disconnect()
    gdal.reads += 1
    try:
        yield gdal.refused
    finally:
        gdal.reads -= 1
        if not gdal.reads:
            gdal.reconnect()


def remote_grid(wkt: str) -> str | None:
    """Return the address of a grid that a CRS names. PROJ would fetch it wherever PROJ_NETWORK is on, as in conda."""
    found = _REMOTE_GRID.search(wkt)
    return found[1] if found else None
