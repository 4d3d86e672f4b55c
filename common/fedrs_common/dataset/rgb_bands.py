"""Where red, green and blue are among the model's bands. `data.rgb_bands` counts and names as the files do."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from fedrs_common.config.sections import Data, Model
from fedrs_common.errors import InputError, quoted
from fedrs_common.imagery import sensor
from fedrs_common.imagery.rasters import band_names
from fedrs_common.imagery.rasters.raster import Raster
from fedrs_common.models import hub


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


def are_needed_by(model: Model) -> bool:
    """Whether the model's first layers keep published weights that learnt from RGB pictures."""
    if not (model.has_fixed_backbone and model.starts_from_weights) or model.start_from:
        return False
    if model.weights in (None, model.traits.weights):
        return True
    path = Path(model.weights or "")
    with (
        suppress(OSError, SafetensorError),  # Whoever loads the weights says what is wrong with them.
        safe_open(path / hub.WEIGHTS if path.is_dir() else path, "np") as file,
    ):
        shapes = (file.get_slice(name).get_shape() for name in file.keys())  # noqa: SIM118 - It is no dict.
        return "fedrs" not in (file.metadata() or {}) and any(len(shape) == 4 and shape[1] == 3 for shape in shapes)
    return False


def chosen(data: Data, rasters: Sequence[tuple[Path, Raster]]) -> list[int | str]:
    """Return red, green and blue if the config or the files name them, and else the first three bands.

    An encoder of pictures needs sharp bands more than true colours, as all bands also enter beside its features.
    Satellites store theirs from blue upwards, and cameras, whose files have eight bits, from red.
    """
    taken = data.taken_bands
    found = {tuple(_named_colours(data, raster, path) or ()) for path, raster in rasters}
    named = band_names.colours([str(band) for band in taken]) or (found.pop() if len(found) == 1 else ())
    first = [place % len(taken) for place in range(3)]
    is_from_blue = data.scale is not None and len(taken) > 3
    return [taken[place] for place in named or (first[::-1] if is_from_blue else first)]


def _named_colours(data: Data, raster: Raster, path: Path) -> list[int] | None:
    bands = [raster.bands[index] for index in sensor.choose(raster, data.bands, data.bands_a_date, path).taken]
    return band_names.colours([band.label for band in bands]) or band_names.colours([band.colour for band in bands])


def spelled_out(data: Data, rasters: Sequence[tuple[Path, Raster]]) -> list[int | str] | None:
    """Return the same bands in the terms of `data.bands`, or by number, for which files must tell their names."""
    found: dict[tuple[int | str, ...], Path] = {}
    for path, raster in rasters:
        taken = sensor.choose(raster, data.bands, data.bands_a_date, path).taken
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
        cure = f"the model's {data.bands_a_date} bands. Correct it, or set data.band_count if the images have more"
    return InputError(f"data.rgb_bands has {quoted(band)}, which is not among {cure}.")
