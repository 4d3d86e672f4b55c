"""--bands, --scale and their like, for every command that reads files that may not be like the federation's."""

import math
from collections.abc import Callable
from typing import Any

import click

from fedrs_common.limits import LARGEST_FLOAT32
from fedrs_common.process.program import Callback

_CLOUD_CODES = ("fmask", "scl", "qa_pixel", "qa60")


def _bands(_context: click.Context, _parameter: click.Parameter, text: str | None) -> tuple[int | str, ...] | None:
    if text is None:
        return None
    parts = [part.strip() for part in text.strip("[]").split(",")]
    if not all(0 < float(part) < 1e6 if part.isdecimal() else part[:1].isalnum() for part in parts):
        raise click.BadParameter("it takes band numbers from 1 or names, such as 4,3,2 or B04,B03,B02.")
    return tuple(int(part) if part.isdecimal() else part for part in parts)


def _scale(_context: click.Context, _parameter: click.Parameter, ranges: tuple[tuple[float, float], ...]) -> Any:
    if not all(0 < high - low <= LARGEST_FLOAT32 for low, high in ranges):
        raise click.BadParameter("--scale takes the lowest value and then the highest, such as --scale 0 10000.")
    return ranges[0] if len(ranges) == 1 else ranges or None


def _nodata(_context: click.Context, _parameter: click.Parameter, values: tuple[float, ...]) -> Any:
    return tuple(filter(math.isfinite, values)) or None  # What is not finite is always nodata.


def _cloud_band(context: click.Context, parameter: click.Parameter, text: str | None) -> int | str | None:
    if len(bands := _bands(context, parameter, text) or ()) > 1:
        raise click.BadParameter("it takes one band, by its number or its name, or none.")
    return bands[0] if bands else None


def _cloud_values(_context: click.Context, _parameter: click.Parameter, text: str | None) -> Any:
    if text is None or text.lower() in _CLOUD_CODES:
        return text and text.lower()
    if not all(map(str.isdecimal, parts := [part.strip() for part in text.strip("[]").split(",")])):
        raise click.BadParameter(f"it takes {', '.join(_CLOUD_CODES)}, or the values of cloud and shadow, such as 2,4.")
    return tuple(map(int, parts))


def declared(option: Callable[..., Any] = click.option) -> Callable[[Callback], Callback]:
    """The command gets `bands`, `scale`, `nodata`, `cloud_band` and `cloud_values`, for a `Sensor`."""
    repeated = {"type": float, "multiple": True}
    options = [
        option("--bands", metavar="4,3,2", callback=_bands, help="Which bands the model sees, by number or name."),
        option(
            "--scale",
            nargs=2,
            metavar="LOW HIGH",
            callback=_scale,
            help="The range of the values. Repeat it for a range for each band.",
            **repeated,
        ),
        option("--nodata", metavar="VALUE", callback=_nodata, help="A value that stands for no data.", **repeated),
        option("--cloud-band", metavar="BAND", callback=_cloud_band, help="The band that flags clouds, or none."),
        option("--cloud-values", metavar="2,4", callback=_cloud_values, help="What stands for cloud and shadow in it."),
    ]

    def decorate(command: Callback) -> Callback:
        for add in reversed(options):
            command = add(command)
        return command

    return decorate
