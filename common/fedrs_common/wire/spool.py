"""A transfer on disk, so that it takes no memory and can go on after a cut."""

import hmac
import itertools
import os
import secrets
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Generic

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from google.protobuf.message import DecodeError

from fedrs_common.wire.chunks import PayloadError, Record

_MAGIC = b"fedrs spool 1\n"
_LENGTH = struct.Struct("<I")


class Spool(Generic[Record]):
    """An append-only file of messages. A record torn by a crash is dropped when the file is opened."""

    def __init__(self, path: Path, kind: type[Record]) -> None:
        self.path = path
        self._kind = kind
        self._offsets: list[int] = []
        self.size = 0
        if path.exists():
            self._scan()

    def _scan(self) -> None:
        end = self.path.stat().st_size
        with self.path.open("r+b") as file:
            if file.read(len(_MAGIC)) == _MAGIC:
                self.size = len(_MAGIC)
                while len(header := file.read(_LENGTH.size)) == _LENGTH.size:
                    length = _LENGTH.unpack(header)[0]
                    if length == 0 or self.size + _LENGTH.size + length > end:
                        break
                    self._offsets.append(self.size)
                    self.size = file.seek(length, 1)
            file.truncate(self.size)

    def __len__(self) -> int:
        return len(self._offsets)

    def extend(self, records: Iterable[Record | bytes]) -> None:
        if not self.size:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("r+b" if self.size else "wb", buffering=0) as file:
            self.size = file.seek(self.size) or file.write(_MAGIC)
            for record in records:
                data = record if isinstance(record, bytes) else record.SerializeToString()
                written = os.writev(file.fileno(), [_LENGTH.pack(len(data)), data])
                while written < _LENGTH.size + len(data):  # On a full disk, the next write raises.
                    written += file.write((_LENGTH.pack(len(data)) + data)[written:])
                self._offsets.append(self.size)
                self.size += written

    def serialised(self, start: int = 0) -> Iterator[bytes]:
        if start < len(self):
            with self.path.open("rb", buffering=0) as file:
                for offset, end in itertools.pairwise([*self._offsets[start:], self.size]):
                    yield os.pread(file.fileno(), end - offset - _LENGTH.size, offset + _LENGTH.size)

    def read(self, start: int = 0) -> Iterator[Record]:
        try:
            yield from map(self._kind.FromString, self.serialised(start))
        except DecodeError as error:
            raise PayloadError(f"{self.path} is damaged") from error

    def last(self) -> Record | None:
        return next(self.read(len(self) - 1)) if self._offsets else None

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)
        self._offsets.clear()
        self.size = 0


class SecretSpool(Spool[Record]):
    """A spool whose name and contents say nothing of its sender. It dies with this process, which has the key."""

    _KEY = secrets.token_bytes(32)
    _NONCE_BYTES = 12

    def __init__(self, path: Path, kind: type[Record]) -> None:
        super().__init__(path.with_name(hmac.digest(self._KEY, path.name.encode(), "sha256").hex()), kind)

    def extend(self, records: Iterable[Record | bytes]) -> None:
        super().extend(self._sealed(r if isinstance(r, bytes) else r.SerializeToString()) for r in records)

    def _sealed(self, data: bytes) -> bytes:
        nonce = secrets.token_bytes(self._NONCE_BYTES)
        return nonce + AESGCM(self._KEY).encrypt(nonce, data, None)

    def serialised(self, start: int = 0) -> Iterator[bytes]:
        for sealed in super().serialised(start):
            yield AESGCM(self._KEY).decrypt(sealed[: self._NONCE_BYTES], sealed[self._NONCE_BYTES :], None)
