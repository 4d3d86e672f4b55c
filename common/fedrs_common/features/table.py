"""Arrays of one type and shape in a file, found by key and read through a memory map.

After a header, the file is a row of equal records: a checksum, a key and the array. Nothing is synced as it is added,
since a record that a crash tears fails its checksum and is then only missing. Any number of processes may add at once.
"""

import fcntl
import json
import logging
import os
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from zlib_ng import zlib_ng

from fedrs_common import storage
from fedrs_common.errors import DamagedFileError, InputError
from fedrs_common.tensors import Array

log = logging.getLogger(__name__)

FORMAT = 1
_HEADER_BYTES, _CHECKSUM_BYTES, _KEY_BYTES = 512, 4, 24
KEY = f"S{_KEY_BYTES}"
"""The type of a key, which is a `storage.fingerprint`."""
_BATCHES_PER_MAPPING = 2


@dataclass(frozen=True)
class Selection:
    """Some of a table's arrays, in an order of their own. It holds no descriptor between reads."""

    file: Path
    record: np.dtype[Any]
    keys: Array
    slots: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.record["value"].shape

    def read(self, batches: Iterable[Array]) -> Iterator[Array]:
        """Yield the arrays at each batch of indices. Mapping the file anew lets go of the pages read so far."""
        for number, indices in enumerate(batches):
            if number % _BATCHES_PER_MAPPING == 0:
                shape = (self.file.stat().st_size - _HEADER_BYTES) // self.record.itemsize
                records = np.asarray(np.memmap(self.file, self.record, "r", _HEADER_BYTES, shape))
                keys, values = records["key"], records["value"]
            slots = self.slots[indices]
            if (slots >= len(keys)).any() or keys[slots].tobytes() != self.keys[indices].tobytes():
                raise DamagedFileError(self.file, "it was changed while it was in use")
            yield values[slots]


class Table:
    def __init__(self, file: Path) -> None:
        """Open the file, or begin it. All of it is read and checked."""
        self.file = file
        self._record = _record_of(np.empty(0))
        self._slots: dict[str, int] = {}
        self._seen = 0
        file.parent.mkdir(parents=True, exist_ok=True)
        self.refresh()

    def __len__(self) -> int:
        return len(self._slots)

    def __contains__(self, key: str) -> bool:
        return key in self._slots

    def refresh(self) -> None:
        """Learn of what other processes have added."""
        with self._locked():
            pass

    def add(self, keys: Sequence[str], values: Array) -> None:
        """Append an array for each key. It takes the place of any that the key had."""
        with self._locked() as file:
            if not file.seek(0, os.SEEK_END):
                self._record = _record_of(values)
                header = storage.checksummed({"record": self._record.descr})
                file.write(json.dumps({"format": FORMAT, **header}).encode().ljust(_HEADER_BYTES))
            records = np.empty(len(keys), self._record)
            records["key"] = keys
            np.copyto(records["value"], values, casting="no")
            file.write(_sealed(records))
            self._slots.update(zip(keys, range(self._seen, self._seen + len(keys)), strict=True))
            self._seen += len(keys)

    def select(self, keys: Sequence[str]) -> Selection:
        slots = np.array([self._slots[key] for key in keys], np.int64)
        return Selection(self.file, self._record, np.array(keys, KEY), slots)

    def keep_only(self, keys: Container[str]) -> None:
        """Fill the others' slots with the last records, and cut the file. It ends every selection, in any process."""
        with self._locked() as file:
            kept = {key: slot for key, slot in self._slots.items() if key in keys}
            if len(kept) == self._seen:
                return
            free = sorted(set(range(len(kept))).difference(kept.values()))
            for key in [key for key, slot in kept.items() if slot >= len(kept)]:
                record = os.pread(file.fileno(), self._record.itemsize, self._offset(kept[key]))
                kept[key] = free.pop()
                os.pwrite(file.fileno(), record, self._offset(kept[key]))
            os.fsync(file.fileno())
            file.truncate(self._offset(len(kept)))
            self._slots, self._seen = kept, len(kept)

    def _offset(self, slot: int) -> int:
        return _HEADER_BYTES + slot * self._record.itemsize

    @contextmanager
    def _locked(self) -> Iterator[BinaryIO]:
        """Yield the file once all of it has been seen. The lock keeps out other threads too."""
        with open(os.open(self.file, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:  # noqa: PTH123
            fcntl.flock(file, fcntl.LOCK_EX)
            if not (self._read_header(file) and self._read_records(file)):
                log.warning("The cache %s is damaged, so what it has lost is made again", self.file)
            yield file

    def _read_header(self, file: BinaryIO) -> bool:
        """Return whether it is sound, or yet to be written. If it is neither, the file is emptied."""
        if self._seen or not (text := file.read(_HEADER_BYTES)):
            return True
        try:
            header = storage.parse_json(text, FORMAT, self.file)
            is_sound = (len(text), header.format) == (_HEADER_BYTES, FORMAT) and header.pop_checksum()
        except InputError:
            is_sound = False
        if is_sound:
            self._record = np.lib.format.descr_to_dtype(header["record"])
        else:
            file.truncate(0)
        return is_sound

    def _read_records(self, file: BinaryIO) -> bool:
        """Return whether the unseen ones are sound. One that is not is blanked or cut off, and so is reported once."""
        is_sound = True
        file.seek(self._offset(self._seen))
        while record := file.read(self._record.itemsize):
            if len(record) < self._record.itemsize:
                file.truncate(self._offset(self._seen))
                return False
            if record[:_CHECKSUM_BYTES] != _checksum(record):
                os.pwrite(file.fileno(), _sealed(np.zeros(1, self._record)), self._offset(self._seen))
                is_sound = False
            elif key := record[_CHECKSUM_BYTES : _CHECKSUM_BYTES + _KEY_BYTES].rstrip(b"\0").decode():
                self._slots[key] = self._seen
            self._seen += 1
        return is_sound


def _record_of(values: Array) -> np.dtype[Any]:
    return np.dtype([("checksum", f"V{_CHECKSUM_BYTES}"), ("key", KEY), ("value", values.dtype, values.shape[1:])])


def _checksum(record: bytes | memoryview) -> bytes:
    return zlib_ng.crc32(memoryview(record)[_CHECKSUM_BYTES:]).to_bytes(_CHECKSUM_BYTES)


def _sealed(records: Array) -> bytes:
    records["checksum"] = [_checksum(record.data) for record in records.view(np.uint8).reshape(len(records), -1)]
    return records.tobytes()
