"""What the commands that run a federation in a run folder share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fedrs_common.errors import FedrsError
from fedrs_common.process import logs, program, run_warnings
from fedrs_common.process.program import PATH

if TYPE_CHECKING:
    from fedrs_common.config import Config


out_option = click.option("--out", type=PATH, required=True, help="The run folder, which is resumed if it exists.")


@contextmanager
def warning_once() -> Iterator[None]:
    """Gather a run's warnings from before its config is read, and show each once."""
    logs.each_warning_once()
    with run_warnings.gathered():
        yield


def launch(config: "Config", out: Path, device: str, threads: int | None, dashboard: str | None) -> None:
    from fedrs.launch import launcher
    from fedrs.output.display import Display

    display = Display(config)
    display.introduce("as processes, over gRPC with mutual TLS")
    with resumable(out):
        summary = launcher.run(config, out, device=device, threads=threads, display=display, dashboard=dashboard)
        display.conclude(summary, out)


@contextmanager
def resumable(out: Path) -> Iterator[None]:
    program.interrupt_on_sigterm()
    try:
        yield
    except KeyboardInterrupt:
        raise FedrsError(f"Interrupted. To resume, run the same command with --out {out}") from None
