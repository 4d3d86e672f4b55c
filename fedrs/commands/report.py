"""`fedrs report`."""

from collections.abc import Sequence
from pathlib import Path

import click

from fedrs_common.process import program
from fedrs_common.process.program import PATH


@click.command(cls=program.Command)
@click.argument("runs", nargs=-1, required=True, type=PATH)
@click.option("--out", type=PATH, help="Or .pdf, .svg or .png for curves, .tex for tables.  [default: comparison.html]")
@click.option("--grid", "grids", multiple=True, metavar="NAME", help="Only this grid of a study. Repeatable.")
@click.option("--tensorboard", type=PATH, metavar="FOLDER", help="Write the rounds there as TensorBoard's events.")
def report(runs: Sequence[Path], out: Path | None, grids: Sequence[str], tensorboard: Path | None) -> None:
    """Compare runs, or the cells of one study's folder, in one self-contained page or in figures for a paper."""
    from fedrs.bench.report import files
    from fedrs.output.comparison import write
    from fedrs_common import outputs

    out, unfinished = out or (None if tensorboard else Path("comparison.html")), ""
    if out:
        outputs.require_free(out, *files.ENDINGS)
    if tensorboard:
        unfinished = files.write_events(runs, tensorboard, grids)
        click.echo(f"Wrote events in {tensorboard}")
    if out:
        if files.is_page_of_runs(runs, out, grids):
            write(runs, out)
        else:
            unfinished = files.write(runs, out, grids)
        click.echo(f"Wrote {out}")
    if unfinished:
        click.echo(unfinished)
