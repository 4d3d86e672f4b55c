"""`fedrs predict`."""

from pathlib import Path
from typing import Any

import click

from fedrs_common.errors import InputError
from fedrs_common.process import program, sensor_options
from fedrs_common.process.program import PATH


@click.command(cls=program.Command)
@click.argument("model_path", metavar="MODEL", type=PATH)
@click.argument("source", metavar="INPUT", type=click.Path(path_type=Path, exists=True))
@click.option("--out", type=PATH, required=True, help="FILE.csv for a table, or FILE.tif for a map.")
@click.option(
    "--window",
    type=click.IntRange(1, 4096),
    help="For a map: a scene's side in INPUT's pixels.  [default: as much ground as the model knows]",
)
@sensor_options.declared()
@program.device_option
@program.threads_option
def predict(
    model_path: Path,
    source: Path,
    out: Path,
    window: int | None,
    bands: Any,
    scale: Any,
    nodata: Any,
    device: str,
    threads: int | None,
) -> None:
    """Classify an image or a folder of them, or map a large raster. MODEL is a run folder or its model file."""
    if out.suffix.lower() not in (".csv", ".tif", ".tiff") or out.resolve() == source.resolve():
        raise InputError(f"--out must be a new .csv or .tif file, and {out} is not.")

    from fedrs.predict import predictions
    from fedrs.predict.classifier import load_model
    from fedrs_common.imagery.sensor import Sensor
    from fedrs_common.models.network import choose_device

    model = load_model(model_path).to(choose_device(device, threads))
    model.read_as(Sensor(bands, scale, nodata))
    if out.suffix.lower() == ".csv":
        click.echo(f"Classified {predictions.write_table(model, source, out)} images: {out}")
    else:
        from fedrs.predict import maps

        click.echo(f"Wrote the map {out} and its preview {maps.write_map(model, source, out, window)}")
