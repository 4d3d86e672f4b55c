"""How large the pages of a Parquet file say they are once unpacked.

Arrow believes each page's own header, and shows only the totals in the file's footer, which need not agree with them.
A header is a struct in Thrift's compact protocol.
"""

import os
from collections.abc import Iterator
from typing import Any, BinaryIO

from fedrs_common import nesting

_TRUE, _FALSE, _I32, _I64, _BINARY, _STRUCT = 1, 2, 5, 6, 8, 12
_UNPACKED_BYTES, _STORED_BYTES, _DICTIONARY, _ENTRIES = 2, 3, 7, 1
_BYTES_AN_ENTRY = 16
"""What Arrow sets aside for each entry that a dictionary says it has."""


def unpacked_sizes(file: BinaryIO, column: Any) -> Iterator[int]:
    """Yield the size of each page of a column chunk, given its metadata. Raise ValueError for an unsound header."""
    start = min(column.dictionary_page_offset or column.data_page_offset, column.data_page_offset)
    end = start + column.total_compressed_size
    if not 0 <= start <= end <= file.seek(0, os.SEEK_END):
        raise ValueError("a column lies beyond its end")
    file.seek(start)
    while file.tell() < end:
        header = _struct(file, 0)
        try:
            entries = header[_DICTIONARY][_ENTRIES] if _DICTIONARY in header else 0
            size = header[_UNPACKED_BYTES] + _BYTES_AN_ENTRY * entries
            if file.seek(header[_STORED_BYTES], os.SEEK_CUR) > end:
                raise ValueError("a page claims more bytes than its column has")
        except (KeyError, TypeError):
            raise ValueError("a page has no size") from None
        yield size


def _struct(file: BinaryIO, depth: int) -> dict[int, Any]:
    """Return its numbers, without their signs, and its structs, each by the id of its field."""
    fields: dict[int, Any] = {}
    field = 0
    while byte := _byte(file):
        field, kind = field + (byte >> 4) if byte >> 4 else _magnitude(file), byte & 15
        if kind in (_I32, _I64):
            fields[field] = _magnitude(file)
        elif kind == _STRUCT and depth < nesting.DEEPEST:
            fields[field] = _struct(file, depth + 1)
        elif kind == _BINARY:
            file.seek(_unsigned(file), os.SEEK_CUR)
        elif kind not in (_TRUE, _FALSE):
            raise ValueError("a page's header is unsound")
    return fields


def _magnitude(file: BinaryIO) -> int:
    return (_unsigned(file) + 1) >> 1


def _unsigned(file: BinaryIO) -> int:
    number = 0
    for shift in range(0, 64, 7):
        number |= ((byte := _byte(file)) & 127) << shift
        if byte < 128:
            return number
    raise ValueError("a number in a page's header has no end")


def _byte(file: BinaryIO) -> int:
    if not (read := file.read(1)):
        raise ValueError("it is cut short")
    return read[0]
