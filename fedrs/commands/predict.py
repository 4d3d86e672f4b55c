"""`fedrs predict`."""

from dataclasses import replace
from pathlib import Path

import click

from fedrs_common.errors import InputError
from fedrs_common.process import program
from fedrs_common.process.program import PATH


def _band_list(_context: click.Context, _parameter: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    parts = [part.strip() for part in (text or "").split(",")]
    if text is not None and not all(part.isdecimal() and int(part) for part in parts):
        raise click.BadParameter("it takes band numbers from 1, such as 4,3,2.")
    return tuple(map(int, parts)) if text else None


@click.command(cls=program.Command)
@click.argument("model_path", metavar="MODEL", type=PATH)
@click.argument("source", metavar="INPUT", type=click.Path(path_type=Path, exists=True))
@click.option("--out", type=PATH, required=True, help="FILE.csv for a table, or FILE.tif for a map.")
@click.option(
    "--window",
    type=click.IntRange(1, 4096),
    help="For a map: a scene's side in INPUT's pixels.  [default: the model's]",
)
@click.option(
    "--bands", metavar="4,3,2", callback=_band_list, help="INPUT's bands, if not those of the training images."
)
@click.option(
    "--scale", nargs=2, type=float, metavar="LOW HIGH", help="INPUT's range, if not that of the training images."
)
@program.device_option
@program.threads_option
def predict(
    model_path: Path,
    source: Path,
    out: Path,
    window: int | None,
    bands: tuple[int, ...] | None,
    scale: tuple[float, float] | None,
    device: str,
    threads: int | None,
) -> None:
    """Classify an image or a folder of them, or map a large GeoTIFF. MODEL is a run folder or its model file."""
    if out.suffix.lower() not in (".csv", ".tif", ".tiff") or out.resolve() == source.resolve():
        raise InputError(f"--out must be a new .csv or .tif file, and {out} is not.")
    if scale and not scale[0] < scale[1]:
        raise InputError("--scale takes the lowest value and then the highest, such as --scale 0 10000.")

    from fedrs.predict import predictions
    from fedrs.predict.classifier import load_model
    from fedrs_common.models.network import choose_device

    model = load_model(model_path).to(choose_device(device, threads))
    if bands and len(bands) != model.bands:
        raise InputError(f"--bands names {len(bands)} bands, and the model takes {model.bands}.")
    reader = model.scene_codec.reader
    model.scene_codec = replace(
        model.scene_codec, reader=replace(reader, bands=bands or reader.bands, scale=scale or reader.scale)
    )
    if out.suffix.lower() == ".csv":
        click.echo(f"Classified {predictions.write_table(model, source, out)} images: {out}")
    else:
        from fedrs.predict import maps

        click.echo(
            f"Wrote the map {out} and its preview {maps.write_map(model, source, out, window or model.image_size)}"
        )
