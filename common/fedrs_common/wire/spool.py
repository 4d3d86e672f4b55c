"""A transfer on disk, so that it takes no memory and can go on after a cut."""

import functools
import hmac
import itertools
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Generic

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from google.protobuf.message import DecodeError
from zlib_ng import zlib_ng

from fedrs_common.wire import chunks
from fedrs_common.wire.chunks import PayloadError, Record
from fedrs_common.wire.pieces import LENGTH, framed
from fedrs_proto.v1.tensors_pb2 import Chunk

_MAGIC = b"fedrs spool 1\n"


class Spool(Generic[Record]):
    """An append-only file of messages. It may end in a part of one, which `add_bytes` continues and `extend` drops."""

    def __init__(self, path: Path, kind: type[Record]) -> None:
        self.path = path
        self._kind = kind
        self._offsets: list[int] = []
        self.size = 0
        """Of the file, up to the end of its last whole record."""
        self._end = 0
        self._checksum: int | None = None
        if path.exists():
            with path.open("rb") as file:
                if file.read(len(_MAGIC)) == _MAGIC:
                    self.size, self._end = len(_MAGIC), file.seek(0, os.SEEK_END)
                    self._scan(file)

    def _scan(self, file: BinaryIO) -> None:
        while self.size + LENGTH.size <= self._end:
            (length,) = LENGTH.unpack(os.pread(file.fileno(), LENGTH.size, self.size))
            if length == 0 or self.size + LENGTH.size + length > self._end:
                break
            self._offsets.append(self.size)
            self.size += LENGTH.size + length

    def __len__(self) -> int:
        return len(self._offsets)

    @property
    def received(self) -> int:
        """The bytes of the transfer that it holds, as pieces count them."""
        return max(0, self._end - len(_MAGIC))

    @property
    def unfinished(self) -> int:
        """How many of those come after the last whole record."""
        return self._end - self.size

    @property
    def bounds(self) -> list[int]:
        """The offset of each whole record among the bytes received, and last the number of those bytes."""
        return [*(at - len(_MAGIC) for at in self._offsets), self.received]

    @property
    def checksum(self) -> int:
        """The CRC-32 of the bytes received. It is kept up to date only once it has been needed."""
        if self._checksum is None and self.received:
            self._checksum = _crc32(itertools.starmap(self.between, itertools.pairwise([0, *self.bounds])))
        return self._checksum or 0

    def between(self, start: int, end: int) -> bytes:
        with self.path.open("rb", buffering=0) as file:
            return os.pread(file.fileno(), end - start, len(_MAGIC) + start)

    @contextmanager
    def _writing(self) -> Iterator[BinaryIO]:
        if not self.size:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("r+b" if self.size else "w+b", buffering=0) as file:
            if not self.size:
                self.size = self._end = file.write(_MAGIC)
            yield file

    def add_bytes(self, data: bytes | memoryview) -> None:
        with self._writing() as file:
            file.seek(self._end)
            _write(file, data)
            self._end += len(data)
            self._scan(file)
        if self._checksum is not None:
            self._checksum = zlib_ng.crc32(data, self._checksum)

    def extend(self, records: Iterable[Record | bytes]) -> None:
        with self._writing() as file:
            self._end, self._checksum = file.truncate(file.seek(self.size)), None
            for record in records:
                data = record if isinstance(record, bytes) else record.SerializeToString()
                _write(file, LENGTH.pack(len(data)), data)
                self._offsets.append(self.size)
                self.size = self._end = self.size + LENGTH.size + len(data)

    def serialised(self, start: int = 0) -> Iterator[bytes]:
        if start < len(self):
            with self.path.open("rb", buffering=0) as file:
                for offset, end in itertools.pairwise([*self._offsets[start:], self.size]):
                    yield os.pread(file.fileno(), end - offset - LENGTH.size, offset + LENGTH.size)

    def read(self, start: int = 0) -> Iterator[Record]:
        try:
            yield from map(self._kind.FromString, self.serialised(start))
        except DecodeError as error:
            raise PayloadError(f"{self.path} is damaged") from error

    def take(self) -> list[Record]:
        """Remove the whole records and return them. What has arrived of the next one stays."""
        records = list(self.read())
        if records:
            rest = self.between(self.received - self.unfinished, self.received)
            self.delete()
            self.add_bytes(rest)
        return records

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)
        self._offsets.clear()
        self.size, self._end, self._checksum = 0, 0, None


def _crc32(blocks: Iterable[bytes]) -> int:
    return functools.reduce(lambda so_far, block: zlib_ng.crc32(block, so_far), blocks, 0)


def _write(file: BinaryIO, *parts: bytes | memoryview) -> None:
    written = os.writev(file.fileno(), parts)
    while written < sum(map(len, parts)):  # On a full disk, the next write raises.
        written += file.write(b"".join(parts)[written:])


class SecretSpool(Spool[Record]):
    """A spool whose name and contents say nothing of its sender. It dies with this process, which has the key."""

    _KEY = secrets.token_bytes(32)
    _NONCE_BYTES, _TAG_BYTES = 12, 16

    def __init__(self, path: Path, kind: type[Record]) -> None:
        super().__init__(path.with_name(hmac.digest(self._KEY, path.name.encode(), "sha256").hex()), kind)
        self._tail = bytearray()
        """A record is sealed whole. Until then it waits in memory, which lasts as long as the key."""

    @property
    def received(self) -> int:
        return super().received - len(self) * (self._NONCE_BYTES + self._TAG_BYTES) + len(self._tail)

    @property
    def unfinished(self) -> int:
        return len(self._tail)

    @property
    def checksum(self) -> int:
        return _crc32(itertools.chain(map(framed, self.serialised()), [bytes(self._tail)]))

    def add_bytes(self, data: bytes | memoryview) -> None:
        self._tail += data
        while len(self._tail) >= LENGTH.size:
            end = LENGTH.size + LENGTH.unpack_from(self._tail)[0]
            if not LENGTH.size < end <= len(self._tail):
                break
            super().extend([self._sealed(bytes(self._tail[LENGTH.size : end]))])
            del self._tail[:end]

    def extend(self, records: Iterable[Record | bytes]) -> None:
        self._tail.clear()
        super().extend(self._sealed(r if isinstance(r, bytes) else r.SerializeToString()) for r in records)

    def delete(self) -> None:
        self._tail.clear()
        super().delete()

    def _sealed(self, data: bytes) -> bytes:
        nonce = secrets.token_bytes(self._NONCE_BYTES)
        return nonce + AESGCM(self._KEY).encrypt(nonce, data, None)

    def serialised(self, start: int = 0) -> Iterator[bytes]:
        for sealed in super().serialised(start):
            yield AESGCM(self._KEY).decrypt(sealed[: self._NONCE_BYTES], sealed[self._NONCE_BYTES :], None)


def is_whole(spool: Spool[Chunk]) -> bool:
    try:
        return len(spool) > 0 and len(spool) >= next(spool.read(len(spool) - 1)).total
    except PayloadError:
        return False


def is_sound(spool: Spool[Chunk]) -> bool:
    """Whole, and as it was written, which a file may not be after a loss of power."""
    try:
        return is_whole(spool) and all(map(chunks.is_intact, spool.read()))
    except PayloadError:
        return False
