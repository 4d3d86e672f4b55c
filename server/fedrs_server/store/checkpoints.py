"""A committed round on disk."""

import logging
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fedrs_common import storage, tensor_file
from fedrs_common.algorithms.base import State
from fedrs_common.errors import DamagedFileError, InputError
from fedrs_common.solve import familiarity
from fedrs_common.tensors import Tensors, flatten, under, unflatten
from fedrs_server.store.progress import Progress

log = logging.getLogger(__name__)

FORMAT = 2
_KEPT = 2

Appendices = Mapping[str, tuple[int, str]]
"""For each log of the run folder, its length before this checkpoint's lines, and those lines."""


@dataclass(frozen=True)
class Checkpoint:
    state: State
    buffers: Tensors
    progress: Progress
    deferred: Tensors = field(default_factory=Tensors)
    """Changes that a schedule has taken in, and not yet given to the algorithm."""

    @property
    def model(self) -> Tensors:
        return Tensors({**self.state.weights, **self.buffers})

    @property
    def published(self) -> Tensors:
        """The model as stations keep it. A solved head comes with its summary of what is familiar."""
        return Tensors({**self.model, **self.state.private.get(familiarity.PREFIX, {})})

    def noting(self, **values: Any) -> "Checkpoint":
        """Return a copy with some of its progress changed."""
        return replace(self, progress=self.progress.changed(**values))


class _Header(BaseModel):
    stations: int
    tally: Progress
    appendices: Appendices


def _file(folder: Path, round: int) -> Path:
    return folder / f"checkpoint-{round:08}.safetensors"


def files(folder: Path) -> list[Path]:
    """The newest comes first."""
    return sorted(folder.glob("checkpoint-*.safetensors"), reverse=True)


def last_round(folder: Path) -> int:
    return max((int(file.stem.removeprefix("checkpoint-")) for file in files(folder)), default=0)


def save(folder: Path, checkpoint: Checkpoint, appendices: Appendices) -> None:
    state, progress = checkpoint.state, checkpoint.progress
    groups = {"weight": state.weights, "shared": flatten(state.shared), "private": flatten(state.private)}
    groups |= {"buffer": checkpoint.buffers, "deferred": checkpoint.deferred}
    header = {"stations": state.stations, "tally": progress.model_dump(mode="json"), "appendices": appendices}
    path = _file(folder, progress.round)
    tensor_file.write(path, FORMAT, flatten(groups), header)
    for old in [file for file in files(folder) if file <= path][_KEPT:]:
        old.unlink()


def discard(folder: Path, round: int) -> None:
    _file(folder, round).unlink()


def discard_earlier(folder: Path) -> None:
    for file in files(folder)[1:]:
        file.unlink()


def _best_file(folder: Path, round: int) -> Path:
    return folder / f"best-{round:08}.safetensors"


def keep_as_best(folder: Path, round: int) -> None:
    """Keep a round's checkpoint for as long as it is the best. A second name for its file costs no writing."""
    kept = _best_file(folder, round)
    kept.unlink(missing_ok=True)
    try:
        kept.hardlink_to(_file(folder, round))
    except OSError:  # Not every file system has hard links.
        shutil.copyfile(_file(folder, round), kept)
        storage.sync(kept)


def discard_best_but(folder: Path, round: int) -> None:
    for file in set(folder.glob("best-*.safetensors")) - {_best_file(folder, round)}:
        file.unlink()


def best(folder: Path, round: int) -> Checkpoint | None:
    """Load the checkpoint that was kept as the best, if it is there and whole."""
    path = _best_file(folder, round)
    try:
        return _read(path)[0] if path.exists() else None
    except DamagedFileError as error:
        log.warning("%s is damaged (%s), so the best model is lost", path, error.problem)
        return None


def latest(folder: Path) -> tuple[Checkpoint, Appendices] | None:
    """Load the newest checkpoint that is whole."""
    found = files(folder)
    for path in found:
        try:
            return _read(path)
        except DamagedFileError as error:
            log.warning("%s is damaged (%s). Trying the checkpoint before it.", path, error.problem)
    if found:
        raise InputError(f"Every checkpoint in {folder} is damaged. Restore one from a copy, or use a new run folder.")
    return None


def _read(path: Path) -> tuple[Checkpoint, Appendices]:
    tensors, stored = tensor_file.read(path, FORMAT)
    header = stored.parsed(_Header)
    if path not in (named(path.parent, header.tally.round) for named in (_file, _best_file)):
        raise DamagedFileError(path, f"it says that it is of round {header.tally.round}")
    shared, private = (unflatten(under(group, tensors)) for group in ("shared", "private"))
    state = State(under("weight", tensors), header.stations, shared, private)
    return Checkpoint(state, under("buffer", tensors), header.tally, under("deferred", tensors)), header.appendices
