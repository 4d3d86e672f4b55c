"""The functions of the Python API."""

import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedrs.simulation import simulator
from fedrs_common.config import layers
from fedrs_common.dataset.resolve import assemble, resolved
from fedrs_server.store.run_folder import RunFolder


@dataclass(frozen=True)
class Result:
    summary: dict[str, Any]
    """As in summary.json."""
    rounds: list[dict[str, Any]]
    """The lines of rounds.jsonl."""
    folder: Path | None
    """The run folder, if one was asked for."""

    @property
    def accuracy(self) -> float | None:
        accuracy: float | None = self.summary["accuracy"]
        return accuracy


def simulate(
    config: Mapping[str, Any] | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    preset: str | None = None,
    device: str = "auto",
    threads: int | None = None,
    on_round: Callable[[dict[str, Any]], None] | None = None,
) -> Result:
    """Run a federation in this process.

    `config` is a TOML file, or a mapping of the same shape, and wins over `preset`. With `out`, the run
    folder is kept there, and resumed if it exists. Bad settings raise InputError.
    """
    own = layers.from_mapping(config) if isinstance(config, Mapping) else layers.read(Path(config))
    settings = assemble(base=[layers.preset_layer(preset) if preset else {}, own])
    settings = resolved(settings.begun_under(RunFolder(Path(out)).began) if out else settings)
    with ExitStack() as stack:
        folder = Path(out or stack.enter_context(tempfile.TemporaryDirectory(prefix="fedrs-")))
        summary = simulator.run(settings, folder, device=device, threads=threads, on_round=on_round or (lambda _: None))
        return Result(summary, RunFolder(folder).records(), folder if out else None)
