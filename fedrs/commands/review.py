"""`fedrs review`."""

from pathlib import Path
from typing import Any

import click

from fedrs.commands import model_options
from fedrs_common.process import encoding_option, program, sensor_options
from fedrs_common.process.program import PATH
from fedrs_common.text_files import UTF_8


@click.command(cls=program.Command)
@click.argument("model_path", metavar="MODEL", type=PATH)
@click.argument("data", type=PATH)
@click.option("--out", type=PATH, required=True, help="FILE.csv. A page, and for scenes a GeoPackage, go beside it.")
@click.option("--labels", type=PATH, help="Polygons, points or a label raster over the scenes of DATA.")
@click.option("--label-field", metavar="NAME", help="The field that has the class.  [default: as in training]")
@encoding_option.declared()
@model_options.declared
@sensor_options.declared()
@program.device_option
@program.threads_option
def review(
    model_path: Path,
    data: Path,
    out: Path,
    labels: Path | None,
    label_field: str | None,
    encoding: str | None,
    plugin: str | None,
    station: int | None,
    bands: Any,
    scale: Any,
    nodata: Any,
    cloud_band: Any,
    cloud_values: Any,
    device: str,
    threads: int | None,
) -> None:
    """Rank the labels that are probably wrong, and what is most worth labelling next.

    MODEL is a run folder, a station's state folder, or the model file of either. It may have been made from DATA.
    """
    from fedrs.predict import evaluation
    from fedrs.predict.classifier import load_model
    from fedrs.reviewing import reviews
    from fedrs_common.imagery.clouds import Clouds
    from fedrs_common.imagery.sensor import Sensor
    from fedrs_common.models.network import choose_device

    model = load_model(model_path, model=plugin, station=station).to(choose_device(device, threads))
    model.read_as(Sensor(bands, scale, nodata, Clouds.of(cloud_band, cloud_values)))
    config = evaluation.config_for(model, model_path, labels, label_field, encoding or UTF_8)
    rows, files = reviews.run(model, config, data, out)
    to_check = sum(row.advice == "check" for row in rows)
    click.echo(
        f"Labels to check: {to_check:,}. Unlabelled samples, with the most useful first: {len(rows) - to_check:,}"
    )
    click.echo(f"Wrote {', '.join(map(str, files))}")
