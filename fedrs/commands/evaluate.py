"""`fedrs evaluate`."""

import json
from pathlib import Path
from typing import Any

import click

from fedrs.commands import model_options
from fedrs_common.process import encoding_option, logs, program, sensor_options
from fedrs_common.process.program import PATH
from fedrs_common.text_files import UTF_8


@click.command(cls=program.Command)
@click.argument("model_path", metavar="MODEL", type=PATH)
@click.argument("data", type=PATH)
@click.option("--labels", type=PATH, help="Polygons, points or a label raster over the scenes of DATA.")
@click.option("--label-field", metavar="NAME", help="The field that has the class.  [default: as in training]")
@encoding_option.declared()
@click.option("--json", "as_json", is_flag=True, help="Print everything, as JSON.")
@model_options.declared
@sensor_options.declared()
@program.device_option
@program.threads_option
def evaluate(
    model_path: Path,
    data: Path,
    labels: Path | None,
    label_field: str | None,
    encoding: str | None,
    as_json: bool,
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
    """Score a model on labelled images: any layout that its task trains on.

    MODEL is a run folder, a station's state folder, or the model file of either.
    """
    from fedrs.predict import evaluation
    from fedrs.predict.classifier import load_model
    from fedrs.predict.evaluation_text import describe
    from fedrs_common.imagery.clouds import Clouds
    from fedrs_common.imagery.sensor import Sensor
    from fedrs_common.models.network import choose_device

    model = load_model(model_path, model=plugin, station=station).to(choose_device(device, threads))
    model.read_as(Sensor(bands, scale, nodata, Clouds.of(cloud_band, cloud_values)))
    report = evaluation.evaluate(model, model_path, data, labels, label_field, encoding or UTF_8)
    click.echo(json.dumps(report, indent=2) if as_json else "\n".join(map(logs.printable, describe(report))))
