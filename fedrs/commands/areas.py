"""`fedrs sample`, `fedrs assess` and `fedrs change`."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import click

from fedrs_common.process import encoding_option, logs, program
from fedrs_common.process.program import PATH
from fedrs_common.text_files import UTF_8

_MOST_CHANGES = 10


def next_step(map_path: Path) -> str:
    """Return what to say after areas that were only counted."""
    command = shlex.join(["fedrs", "sample", str(map_path), "--count", "500", "--out", "points.gpkg"])
    return f"Those areas are counts of pixels, which a map's errors bias. For areas to publish: {command}"


@click.command(cls=program.Command)
@click.argument("map_path", metavar="MAP", type=PATH)
@click.option("--out", type=PATH, required=True, help="FILE.gpkg or FILE.csv.")
@click.option("--count", type=int, help="How many points to draw.")
@click.option(
    "--precision",
    type=float,
    metavar="SHARE",
    help="Or draw enough for this: with 0.03, the accuracy and each class's share of the map come within 3 points.",
)
@click.option("--seed", type=int, default=0, show_default=True, help="The same seed draws the same points.")
def sample(map_path: Path, out: Path, count: int | None, precision: float | None, seed: int) -> None:
    """Draw random points from each class of a map, for someone to label."""
    from fedrs.areas import reports, sampling

    points = sampling.sample(map_path, out, count=count, precision=precision, seed=seed)
    rows = [(name, f"{own:,}") for name, own in points.items() if own]
    click.echo("\n".join(reports.aligned([("Class", "Points"), *rows])))
    if len(rows) < len(points):
        click.echo("A reference may also name a class of the legend that is nowhere on the map.")
    click.echo(f"\nWrote {sum(points.values()):,} points to {out}")
    click.echo("Without looking at the map, fill in each one's `reference` with its true class. Then run:")
    click.echo(shlex.join(["fedrs", "assess", str(map_path), str(out)]))


@click.command(cls=program.Command)
@click.argument("files", metavar="MAP POINTS | JSON...", nargs=-1, required=True, type=PATH)
@click.option("--out", type=PATH, multiple=True, help="Also write FILE.html, FILE.json or FILE.csv. Repeatable.")
@click.option("--json", "as_json", is_flag=True, help="Print everything, as JSON.")
@click.option("--extra-class", multiple=True, metavar="NAME", help="A true class that the map lacks. Repeatable.")
@encoding_option.declared()
def assess(
    files: Sequence[Path], out: Sequence[Path], as_json: bool, extra_class: Sequence[str], encoding: str | None
) -> None:
    """Estimate a map's accuracy and its classes' true areas, from labelled points.

    Given the JSON files of several territories, it combines them.
    """
    from fedrs.areas import assessment, reports

    result = assessment.assess(*files, out=out, extra_classes=extra_class, encoding=encoding or UTF_8)
    if as_json:
        click.echo(reports.as_json(result), nl=False)
    else:
        click.echo("\n".join(reports.lines(result)))
    for warning in result["warnings"]:
        click.echo(f"Warning: {logs.printable(warning)}", err=as_json)
    for path in out:
        click.echo(f"Wrote {path}", err=as_json)


@click.command(cls=program.Command)
@click.argument("before", type=PATH)
@click.argument("after", type=PATH)
@click.option("--out", type=PATH, required=True, help="FILE.tif.")
@click.option(
    "--min-confidence",
    type=float,
    metavar="0..1",
    help="The least product of the two confidences, as a mean over a patch.  [default: its median where they agree]",
)
@click.option("--min-patch", type=float, metavar="HECTARES", help="The smallest change.  [default: 9 pixels]")
def change(before: Path, after: Path, out: Path, min_confidence: float | None, min_patch: float | None) -> None:
    """Map which class became which, between two maps of one grid."""
    from fedrs.areas import changes, reports
    from fedrs.predict.mapping.files import MapFiles

    found = changes.change(before, after, out, min_confidence=min_confidence, min_patch=min_patch)
    largest = sorted(found.changes.items(), key=lambda entry: -entry[1])[:_MOST_CHANGES]
    parts = [("Stable", found.stable), ("Unknown: in doubt, or too small", found.unknown), ("Changed", found.changed)]
    whole = sum(hectares for _, hectares in parts)
    parts += [(f"  {before} to {after}", hectares) for (before, after), hectares in largest]
    rows = [(name, reports.area(hectares, whole), f"{hectares / whole:.1%}") for name, hectares in parts]
    click.echo("\n".join(reports.aligned([("", "Hectares", "Share"), *rows])))
    files = MapFiles.beside(out)
    click.echo(
        f"\nA change has a confidence of at least {found.min_confidence:.2f}. To find more, lower --min-confidence"
    )
    click.echo(f"Wrote the map {out}, its preview {files.preview} and all of its areas in {files.hectares}")
    click.echo(next_step(out))
