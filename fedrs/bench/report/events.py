"""Rounds as TensorBoard's events."""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fedrs_common import outputs
from fedrs_common.errors import InputError

_SUFFIX = ".fedrs"
_NAME_LETTERS = 60

Rounds = Sequence[Mapping[str, Any]]


def write(runs: Sequence[tuple[Sequence[str], Rounds]], out: Path) -> None:
    """Each run has the parts of its name, and its records. Events of an earlier export are replaced."""
    try:
        from torch.utils.tensorboard.writer import SummaryWriter
    except ImportError:
        raise InputError(
            "--tensorboard needs the tensorboard extra. In fedrs's folder, run: pip install '.[tensorboard]'"
        ) from None
    taken = set[str]()
    for name, records in runs:
        folder = out / _free_name("/".join(map(_as_folder, name)), taken)
        earlier = [file for file in folder.glob(f"events.out.tfevents.*{_SUFFIX}") if not outputs.obstacle(file)]
        with tempfile.TemporaryDirectory(prefix="fedrs-") as scratch:
            # With `purge_step`, a TensorBoard that is running forgets what it read from the earlier files.
            with SummaryWriter(scratch, purge_step=0, filename_suffix=_SUFFIX) as writer:
                for record in records:
                    for tag, value in _scalars(record):
                        writer.add_scalar(tag, value, record["round"])
            for file in Path(scratch).iterdir():
                with outputs.replacing(folder / file.name) as draft:
                    draft.write_bytes(file.read_bytes())
        for file in earlier:
            file.unlink()


def _as_folder(text: str) -> str:
    return re.sub(r"[^\w.+=, -]+", "_", text).strip(". ")[:_NAME_LETTERS] or "_"


def _free_name(wanted: str, taken: set[str]) -> str:
    """Two labels may differ only in what a folder's name cannot hold, or in case."""
    name, number = wanted, 1
    while name.casefold() in taken:
        number += 1
        name = f"{wanted} ({number})"
    taken.add(name.casefold())
    return name


def _scalars(record: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    for key, value in record.items():
        if isinstance(value, int | float) and key not in ("round", "format"):
            yield key, value
    for kind, count in record.get("bytes", {}).items():
        yield f"bytes/{kind}", count
