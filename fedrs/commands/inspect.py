"""`fedrs inspect`."""

import json
from pathlib import Path

import click

from fedrs_common.process import encoding_option, logs, program
from fedrs_common.process.program import PATH
from fedrs_common.text_files import UTF_8

_PICTURE = "fedrs-samples.png"


@click.command(cls=program.Command)
@click.argument("folder", type=PATH)
@click.option("--labels", type=PATH, help="Polygons, points or a label raster over it.  [default: any that it holds]")
@click.option("--label-field", metavar="NAME", help="Their field of classes.  [default: one called class or label]")
@encoding_option.declared()
@click.option("--picture", type=PATH, help=f"Where samples are drawn with their labels.  [default: {_PICTURE}]")
@click.option("--json", "as_json", is_flag=True, help="Print everything, as JSON.")
def inspect(
    folder: Path,
    labels: Path | None,
    label_field: str | None,
    encoding: str | None,
    picture: Path | None,
    as_json: bool,
) -> None:
    """Show what a folder, a CSV or a raster holds and what its pixels mean, and suggest a config."""
    from fedrs.datasets import inspection
    from fedrs_common import outputs
    from fedrs_server.reports.charts import plotting

    if picture:  # One that nobody asked for is only left out, with a warning.
        outputs.require_free(picture, *plotting.SUFFIXES, option="--picture")
    report = inspection.inspect(folder, labels, label_field, picture or Path(_PICTURE), encoding or UTF_8)
    click.echo(json.dumps(report, indent=2) if as_json else "\n".join(map(logs.printable, inspection.describe(report))))
