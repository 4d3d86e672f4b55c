"""The one rule for what commands write: a file that fedrs did not write, or that was changed since, stays.

fedrs knows its own files by a hidden list in their folder, with a line for the name and the hash of each. A line is
added before its file is put in place and none is removed, so neither a kill nor a second command can spoil the list.
"""

import hashlib
import json
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fedrs_common import storage
from fedrs_common.errors import InputError

log = logging.getLogger(__name__)

FORMAT = 1
LIST = ".fedrs-outputs"
_LONGEST_NAME_BYTES = 240
"""File systems take 255, and a draft's name is longer than its file's."""
_ENDINGS_OF_FILES = {
    *(".csv", ".tsv", ".json", ".toml", ".txt", ".md", ".tex", ".html", ".pdf", ".svg", ".png", ".jpg", ".jpeg"),
    *(".tif", ".tiff", ".gpkg", ".shp", ".geojson", ".onnx", ".safetensors", ".pt", ".zip", ".csr", ".pem"),
}

Digest = Callable[[Path], str]
"""A function that names all that a user could lose of a file. It gives "" if that is nothing."""


def of_bytes(path: Path) -> str:
    """The usual `Digest`. An editor that has a GeoPackage open keeps its changes in a journal beside it."""
    digests = []
    for part in (path, Path(f"{path}-wal")):
        if part.is_file() and part.stat().st_size:
            with part.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return "+".join(digests)


def obstacle(path: Path, digest: Digest = of_bytes) -> str | None:
    """Say why what is at `path` must stay. Return None if there is nothing, or it may be replaced."""
    if not os.path.lexists(path):
        return None
    if path.is_symlink() or not path.is_file():
        return f"{path} exists and is not a plain file, so it is left as it is"
    listed, content = _listed(path.parent), digest(path)
    if not content or _line(path, content) in listed:
        return None
    if _line(path, "").removesuffix(b'"}\n') in listed:
        return f"{path} has been changed since fedrs wrote it, and is left as it is"
    return f"{path} exists, and is left as it is, since fedrs has no record of writing it"


def require_free(path: Path, *endings: str, option: str = "--out") -> None:
    """Refuse a file that may not or cannot be written, or has none of the `endings`. Call it before the long work."""
    if endings and path.suffix.lower() not in endings:
        raise InputError(f"{option} {path} must end in {'one of: ' * (len(endings) > 1)}{', '.join(endings)}.")
    if len(os.fsencode(path.name)) > _LONGEST_NAME_BYTES:
        raise InputError(f"{path} would have too long a name. Choose a shorter one.")
    if why := obstacle(path):
        raise InputError(f"{why}. Move or delete it, or choose another {option}.")
    _require_writable(path.parent, option)


def require_folder(path: Path, option: str = "--out") -> None:
    """Refuse a place for a folder if a file is there, or if its name promises one."""
    if not path.exists() and path.suffix.lower() in _ENDINGS_OF_FILES:
        raise InputError(f"{path} would be a folder, and not a {path.suffix} file. Leave that ending out.")
    _require_writable(path, option)


def _require_writable(folder: Path, option: str) -> None:
    nearest = next(place for place in (folder, *folder.absolute().parents) if os.path.lexists(place))
    if not nearest.is_dir():
        raise InputError(f"{nearest} already exists as a file, and is left as it is. Choose another {option}.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Nothing can be written in {nearest}. Choose another {option}.")


def put(draft: Path, path: Path, digest: Digest = of_bytes) -> None:
    """Move a whole file into place. What is there is judged again, as it may have changed during the work."""
    if why := obstacle(path, digest):
        raise InputError(f"{why}. Move or delete it, and run the command again.")
    storage.sync(draft)
    _add_to_list(path, digest(draft))
    draft.replace(path)
    storage.sync(path.parent)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, and then `put` that in place."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = storage.draft_of(path)
    try:
        yield draft
        put(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a folder to fill, which becomes `path` once it is whole.

    It replaces not even fedrs's own, whose keys or links to images may be the only ones left.
    """
    require_folder(path)
    if path.exists() and any(file.name != LIST for file in path.iterdir()):
        raise InputError(f"{path} already exists, and is left as it is. Choose another folder.")
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}-") as scratch:
        draft = Path(scratch, path.name)
        draft.mkdir()
        yield draft
        (path / LIST).unlink(missing_ok=True)
        draft.replace(path)


def _line(path: Path, content: str) -> bytes:
    return json.dumps({"format": FORMAT, "name": path.name, "content": content}).encode() + b"\n"


def _listed(folder: Path) -> bytes:
    with suppress(OSError):
        return (folder / LIST).read_bytes()
    return b""


def _add_to_list(path: Path, content: str) -> None:
    """In a folder that several people share, the list may be another's. The output is then written all the same."""
    if (line := _line(path, content)) in _listed(path.parent):
        return
    try:
        descriptor = os.open(path.parent / LIST, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o666)
        with os.fdopen(descriptor, "ab", buffering=0) as file:
            file.write(line)
            os.fsync(file.fileno())
    except OSError as error:
        log.warning("fedrs cannot record that it wrote %s, and so will not replace it: %s", path, error)
