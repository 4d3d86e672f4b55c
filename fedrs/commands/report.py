"""`fedrs report`."""

from collections.abc import Sequence
from pathlib import Path

import click

from fedrs_common.process import program
from fedrs_common.process.program import PATH


@click.command(cls=program.Command)
@click.argument("runs", nargs=-1, required=True, type=PATH)
@click.option("--out", type=PATH, default="comparison.html", show_default=True)
def report(runs: Sequence[Path], out: Path) -> None:
    """Compare runs, by round and by byte, in one self-contained page."""
    from fedrs.output.comparison import write

    write(runs, out)
    click.echo(f"Wrote {out}")
