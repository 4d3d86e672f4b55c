"""Where red, green and blue are among the model's bands. `data.rgb_bands` counts and names as the files do."""

from collections.abc import Sequence
from pathlib import Path

from fedrs_common.config.sections import Data
from fedrs_common.errors import InputError, quoted
from fedrs_common.imagery import sensor
from fedrs_common.imagery.rasters import band_names
from fedrs_common.imagery.rasters.raster import Raster


def _key(band: int | str) -> int | str:
    return band_names.key(band) if isinstance(band, str) else band


def are_plain(data: Data) -> bool:
    """Whether the config alone tells their places."""
    return set(map(_key, data.rgb_bands or ())) <= set(map(_key, data.taken_bands))


def places(data: Data) -> list[int]:
    """Return the places of red, green and blue from 0, or none if the key is not set."""
    taken = [_key(band) for band in data.taken_bands]
    for band in data.rgb_bands or ():
        if _key(band) not in taken:
            raise _not_taken(band, data)
    return [taken.index(_key(band)) for band in data.rgb_bands or ()]


def spelled_out(data: Data, rasters: Sequence[tuple[Path, Raster]]) -> list[int | str] | None:
    """Return the same bands in the terms of `data.bands`, or by number, for which files must tell their names."""
    found: dict[tuple[int | str, ...], Path] = {}
    for path, raster in rasters:
        taken = sensor.choose(raster, data.bands, data.channels, path).taken
        colours = sensor.choose(raster, data.rgb_bands, 3, path).taken
        for band, index in zip(data.rgb_bands or (), colours, strict=True):
            if index not in taken:
                raise _not_taken(band, data)
        found[tuple(data.taken_bands[taken.index(index)] for index in colours)] = path
    if len(found) > 1:
        one, other, *_ = found.values()
        raise InputError(
            f"data.rgb_bands means other bands in {one} than in {other}. "
            "Give both data.bands and data.rgb_bands by name, so that every file is read in one order."
        )
    return list(next(iter(found))) if found else data.rgb_bands


def _not_taken(band: int | str, data: Data) -> InputError:
    if data.bands:
        cure = f"data.bands, which is {data.bands}. Add it there, or write it as it is written there"
    elif isinstance(band, str):
        cure = "the model's bands, which have no names with no image at hand. Use numbers, or name them in data.bands"
    else:
        cure = f"the model's {data.channels} bands. Correct it, or set data.band_count if the images have more"
    return InputError(f"data.rgb_bands has {quoted(band)}, which is not among {cure}.")
