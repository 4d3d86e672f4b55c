"""`fedrs run`."""

from collections.abc import Sequence
from pathlib import Path

import click

from fedrs.commands.running import launch, out_option, warning_once
from fedrs.commands.settings import config_options, configure
from fedrs_common.process import program


@click.command(cls=program.Command)
@config_options
@out_option
@program.dashboard_option
@program.device_option
@program.threads_option
@warning_once()
def run(
    preset: str | None,
    file: Path | None,
    data: str | None,
    assignments: Sequence[str],
    out: Path,
    dashboard: str | None,
    device: str,
    threads: int | None,
) -> None:
    """Run any federation as real processes on this machine."""
    launch(configure(preset, file, data, assignments, out), out, device, threads, dashboard)
