"""A committed round on disk."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from fedrs_common import tensor_file
from fedrs_common.algorithms.base import State
from fedrs_common.errors import DamagedFileError, InputError
from fedrs_common.tensors import Tensors, flatten, under, unflatten
from fedrs_common.wire.ledger import Entry
from fedrs_server.fleet import Profile

log = logging.getLogger(__name__)

FORMAT = 2
_KEPT = 2


class Score(BaseModel):
    round: int
    accuracy: float
    loss: float
    confusion: list[list[int]] | None
    margins: list[list[int]] | None = None
    """In its place, where a masked matrix would be too large."""
    train_images: int
    """Of the stations that scored it. Under masks, no other count is known."""
    by_contributors: bool = True
    """Whether those are just the stations that have a part in the model."""
    sets: dict[str, dict[str, list[list[int]]]] = {}
    """Confusion matrices by named test set and by source."""

    @property
    def images(self) -> int:
        return sum(self.margins[1]) if self.margins else sum(map(sum, self.confusion or ()))


class Tally(BaseModel):
    """Everything in a checkpoint that is not a tensor."""

    model_config = ConfigDict(frozen=True)

    round: int = 0
    backbone_sha256: str = ""
    last_counted: dict[int, int] = {}
    memories_since: int = 0
    """What stations remembered in rounds before this one is void."""
    open_record: dict[str, Any] | None = None
    """The round's record, until it has been scored and written to rounds.jsonl."""
    figures: dict[str, int | float] = {}
    """What the algorithm says of its state."""
    profiles: dict[int, Profile] = {}
    score: Score | None = None
    best_accuracy: float | None = None
    booked: list[Entry] = []
    """The ledger's totals as far as ledger.csv has them."""
    grids: dict[str, list[float]] = {}
    """The steps on which each part was published."""
    scales: list[float] = []
    """The sizes of the last round's changes, from which the next masked sum gets its steps."""
    privacy_steps: int = 0
    noise_multiplier: float | None = None
    epsilon: float | None = None
    insider_epsilon: float | None = None
    delta: float | None = None


@dataclass(frozen=True)
class Checkpoint:
    state: State
    buffers: Tensors
    tally: Tally


Appendices = Mapping[str, tuple[int, str]]
"""For each log of the run folder, its length before this checkpoint's lines, and those lines."""


class _Header(BaseModel):
    stations: int
    tally: Tally
    appendices: Appendices


def _file(folder: Path, round: int) -> Path:
    return folder / f"checkpoint-{round:08}.safetensors"


def discard(folder: Path, round: int) -> None:
    _file(folder, round).unlink()


def files(folder: Path) -> list[Path]:
    """The newest comes first."""
    return sorted(folder.glob("checkpoint-*.safetensors"), reverse=True)


def save(folder: Path, checkpoint: Checkpoint, appendices: Appendices) -> None:
    state, tally = checkpoint.state, checkpoint.tally
    groups = {"weight": state.weights, "shared": flatten(state.shared), "private": flatten(state.private)}
    header = {"stations": state.stations, "tally": tally.model_dump(mode="json"), "appendices": appendices}
    path = _file(folder, tally.round)
    tensor_file.write(path, FORMAT, flatten({**groups, "buffer": checkpoint.buffers}), header)
    for old in [file for file in files(folder) if file <= path][_KEPT:]:
        old.unlink()


def latest(folder: Path) -> tuple[Checkpoint, Appendices] | None:
    """Load the newest checkpoint that is whole."""
    found = files(folder)
    for path in found:
        try:
            tensors, stored = tensor_file.read(path, FORMAT)
            header = stored.parsed(_Header)
            if path != _file(folder, header.tally.round):  # Release 1's headers have no hash.
                raise DamagedFileError(path, f"it says that it is of round {header.tally.round}")
        except DamagedFileError as error:
            log.warning("%s is damaged (%s). Trying the checkpoint before it.", path, error.problem)
            continue
        shared, private = (unflatten(under(group, tensors)) for group in ("shared", "private"))
        state = State(under("weight", tensors), header.stations, shared, private)
        return Checkpoint(state, under("buffer", tensors), header.tally), header.appendices
    if found:
        raise InputError(f"Every checkpoint in {folder} is damaged. Restore one from a copy, or use a new run folder.")
    return None
