"""Files that survive a crash: atomic writes, format versions and locks."""

import functools
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from pydantic import TypeAdapter, ValidationError

from fedrs_common import nesting
from fedrs_common.errors import DamagedFileError, InputError

Content = TypeVar("Content")


def draft_of(path: Path) -> Path:
    """What a kill during `replacing` leaves behind."""
    return path.with_name(f".{path.name}.draft")


def delete_drafts(folder: Path) -> None:
    """Delete what kills have left in a folder. A draft of tensors has a draft of its own, which safetensors names."""
    for draft in [*folder.glob(".*.draft"), *folder.glob(".tmp??????")]:
        draft.unlink()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, and then put it in place of `path` in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_of(path)
    try:
        yield draft
        sync(draft)
        draft.replace(path)
        sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def files_named(folder: Path, start: str) -> list[Path]:
    """Return the files whose name starts so. Several times faster than a glob, which compiles each new pattern."""
    try:
        return [folder / name for name in os.listdir(folder) if name.startswith(start)]  # noqa: PTH208
    except FileNotFoundError:
        return []


def sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, version: int, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps({"format": version, **content}, indent=2, allow_nan=False) + "\n")


class Stored(dict[str, Any]):
    """What a stored file holds. A key that it should have and lacks is reported as damage."""

    def __init__(self, content: Mapping[str, Any], format: int, source: object) -> None:
        super().__init__(content)
        self.format = format
        """The version that it was written in, from which its reader migrates."""
        self.source = source

    def __missing__(self, key: str) -> Any:
        raise DamagedFileError(self.source, f"it lacks {key!r}")

    def pop_checksum(self) -> bool:
        """Take out what `checksummed` added, and return whether the rest matches it."""
        return bool(self.pop("checksum", None) == fingerprint(self))

    def parsed(self, kind: type[Content]) -> Content:
        """The content as a dataclass or a pydantic model."""
        try:
            return _adapter(kind).validate_python(dict(self))  # type: ignore[arg-type, no-any-return]
        except ValidationError as error:
            finding = error.errors()[0]
            where = ".".join(map(str, finding["loc"]))
            raise DamagedFileError(self.source, f"{where}: {finding['msg']}") from None


_adapter = functools.cache(TypeAdapter[Any])


def read_json(path: Path, version: int) -> Stored:
    try:
        content = nesting.read_json(path)
    except ValueError as error:
        raise DamagedFileError(path, error) from error
    return versioned(content, version, path)


def parse_json(text: str | bytes, version: int, source: object) -> Stored:
    try:
        content = nesting.parse_json(text)
    except ValueError as error:
        raise DamagedFileError(source, error) from error
    return versioned(content, version, source)


def versioned(content: Any, version: int, source: object) -> Stored:
    """Part `content` from its `format` key, if that is at most `version`."""
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise DamagedFileError(source, "it names no format version, as every file of fedrs does")
    if content["format"] > version:
        raise InputError(
            f"{source} has format {content['format']}, and this version of fedrs reads up to {version}. Upgrade fedrs."
        )
    return Stored({key: value for key, value in content.items() if key != "format"}, content["format"], source)


def fingerprint(*content: Any) -> str:
    """Return a short name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:24]


def checksummed(content: Mapping[str, Any]) -> dict[str, Any]:
    return {**content, "checksum": fingerprint(content)}


@contextmanager
def locked(path: Path, busy_message: str) -> Iterator[None]:
    """Hold a lock that the system releases even if this process is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(busy_message) from None
    try:
        yield
    finally:
        lock.release()


def write_at(path: Path, offset: int, data: bytes) -> None:
    """Make `data` the end of the file. Doing it twice is the same as doing it once."""
    path.touch()
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)
        file.truncate()
