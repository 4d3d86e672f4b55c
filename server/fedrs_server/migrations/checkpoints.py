"""Checkpoints of release 1."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open

from fedrs_common import tasks, tensor_file
from fedrs_common.dataset.scores import by_test_set
from fedrs_common.errors import DamagedFileError
from fedrs_common.tensors import Tensors

_FORMAT = 2


class Newest(NamedTuple):
    """The last checkpoint that is whole."""

    tensors: Tensors
    progress: dict[str, Any]


def upgrade(state: Path, classes: list[str]) -> Newest | None:
    """A damaged one is left as it is, for its reader to pass over."""
    newest = None
    for file in _files(state):
        with suppress(DamagedFileError, KeyError, TypeError, ValueError):
            tensors, header = tensor_file.read(file, _FORMAT)
            if header.format == 1:
                _spell_out_score(header["tally"]["score"], classes)
                tensor_file.write(file, _FORMAT, tensors, header)
            newest = Newest(tensors, header["tally"])
    return newest


def _files(state: Path) -> list[Path]:
    return sorted(state.glob("checkpoint-*.safetensors"))


def _spell_out_score(score: dict[str, Any] | None, classes: list[str]) -> None:
    """Format 1 kept a score as confusion matrices: one in all, and one for each source of each named test set."""
    if not score:
        return
    counts = {
        name: {source: Tensors(confusion=np.array(matrix)) for source, matrix in by_source.items()}
        for name, by_source in score["sets"].items()
    }
    task = tasks.create(classes)
    metrics = task.metrics({"confusion": np.array(score["confusion"])})
    score["images"] = int(np.sum(score["confusion"]))
    score["details"] = {**(metrics.details if metrics else {}), **by_test_set(task, counts)}


def part_from_frozen(state: Path, frozen: Collection[str], backbone_sha256: str) -> None:
    """Release 1 kept a plug-in model's frozen parameters with those that train. Only the model can name them."""
    endings = tuple(f"/backbone.{name}" for name in frozen)
    for file in _files(state):
        with suppress(DamagedFileError, SafetensorError):
            with safe_open(file, framework="np") as opened:
                has_frozen = any(name.endswith(endings) for name in opened.offset_keys())
            if has_frozen:
                tensors, header = tensor_file.read(file, _FORMAT)
                header["tally"] |= {"backbone_sha256": backbone_sha256, "grids": {}, "scales": []}
                trained = {name: array for name, array in tensors.items() if not name.endswith(endings)}
                tensor_file.write(file, _FORMAT, trained, header)
