"""`fedrs demo`."""

from collections.abc import Sequence
from pathlib import Path

import click

from fedrs.commands.running import launch, warning_once
from fedrs.commands.settings import config_options, download_if_named
from fedrs_common.process import program
from fedrs_common.process.program import PATH


@click.command(cls=program.Command)
@config_options
@click.option("--out", type=PATH, help="The run folder.  [default: runs/demo-N]")
@program.dashboard_option
@program.device_option
@program.threads_option
@warning_once()
def demo(
    preset: str | None,
    file: Path | None,
    data: str | None,
    assignments: Sequence[str],
    out: Path | None,
    dashboard: str | None,
    device: str,
    threads: int | None,
) -> None:
    """Run a small, complete federation as real processes."""
    from fedrs.launch.demo import configure, unused_folder

    download_if_named(data)
    out = out or unused_folder()
    launch(configure(preset, file, data, assignments, out), out, device, threads, dashboard)
