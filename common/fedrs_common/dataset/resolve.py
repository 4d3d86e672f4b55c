"""Filling in the defaults that depend on the data or on other keys."""

import logging
import statistics
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from fedrs_common.algorithms import BASELINES
from fedrs_common.config import own_code
from fedrs_common.config.layers import Layer, combined, parse
from fedrs_common.config.schema import Config, ratio_for_budget
from fedrs_common.config.sections import SAMPLE
from fedrs_common.dataset import layout, rgb_bands, test_sets
from fedrs_common.errors import InputError, quoted
from fedrs_common.imagery.labels import catalogue, folders
from fedrs_common.imagery.labels.items import Item, footprint
from fedrs_common.imagery.rasters.raster import Raster, UnreadableImageError
from fedrs_common.imagery.reader import Reader
from fedrs_common.names import class_key, natural

_IMAGES_LOOKED_AT = 64
_PRETRAINED_SIZE = 224

log = logging.getLogger(__name__)


def assemble(
    *,
    base: Iterable[Layer] = (),
    preset: str | None = None,
    file: Path | None = None,
    data: str | None = None,
    assignments: Iterable[str] = (),
    home: Path | None = None,
) -> Config:
    """Combine a command's options. If `data.path` is a FedRS dataset, it decides the stations and the test sets.

    They are the operator's, so the code that they name may be imported, also from `home` or from beside `file`.
    """
    layers = combined(base=base, preset=preset, file=file, data=data, assignments=assignments)
    own_code.admit(layers, home or (file.parent if file else Path()))
    config = parse(layers := layout.spelled_out(layers))
    budget, patches = config.patches.scene_bytes, layers.get("patches", {})
    if budget and "mask_ratio" not in patches and config.model.traits.takes_positions:
        return parse({**layers, "patches": {**patches, "mask_ratio": ratio_for_budget(config.image_size, budget)}})
    return config


def resolved(config: Config) -> Config:
    """Spell out what a stored run must keep: classes, image size, bands, scaling and the algorithm's settings."""
    data, settings = config.data, config.model_dump(exclude_none=True)
    settings["data"]["image_size"] = config.image_size
    settings["training"]["lr_rounds"] = config.training.schedule_rounds
    settings["algorithm"] = (algorithm := config.make_algorithm()).spelled_out()
    settings["training"].setdefault("max_grad_norm", algorithm.gradient_limit)
    items: list[Item] = []
    if data.labels and not data.path and not data.test_path:
        raise InputError("data.labels would have no effect without data.path. A station names its own with --labels.")
    if data.classes is None or (data.band_count is None and data.path and Path(data.path).exists()):
        items = catalogue.dealt_images(config)
        settings["data"] |= {"classes": data.classes or _classes(config, items), **_looked_at(config, items)}
    elif data.band_count is None and data.test_path and Path(data.test_path).exists():
        settings["data"] |= _looked_at(config, _test_images(config))
    if data.pixel_m is None and data.path and Path(data.path).exists():
        ground = footprint(items or catalogue.dealt_images(config))
        settings["data"] |= ground._asdict() if ground else {}
    if warning := _shrinking_warning(config):
        log.warning("%s", warning)
    return _with_plain_rgb_bands(parse(settings))


def _with_plain_rgb_bands(config: Config) -> Config:
    if not rgb_bands.are_plain(config.data):
        rasters = list(_decoded(_spread(_images_at_hand(config))))
        config = config.changed("data", rgb_bands=rgb_bands.spelled_out(config.data, rasters))
    rgb_bands.places(config.data)
    return config


def _shrinking_warning(config: Config) -> str | None:
    """If a pretrained model gets, by default, far fewer pixels than it learnt from and than the scenes have."""
    model, size = config.model, config.image_size
    is_pretrained = model.traits.weights and model.starts_from_weights and model.start_from is None
    if config.data.image_size or not is_pretrained or size >= _PRETRAINED_SIZE or is_synthetic(config):
        return None
    sides = list(_sides(_spread(_images_at_hand(config))))
    side = statistics.median_low(sides) if sides else None
    if side is not None and side < 1.5 * size:
        return None
    scenes = f"these scenes of {side} pixels" if side else "any larger scenes"
    return (
        f"{model.name} learnt from images of {_PRETRAINED_SIZE} pixels, and by default {scenes} are shrunk to {size}, "
        f"which costs much accuracy. Set data.image_size = {min(side or _PRETRAINED_SIZE, _PRETRAINED_SIZE)}, "
        f"or {size} to keep the speed."
    )


def _images_at_hand(config: Config) -> Sequence[Item]:
    is_dealt_here = config.data.path and Path(config.data.path).exists()
    return catalogue.dealt_images(config) if is_dealt_here else _test_images(config)


def _test_images(config: Config) -> list[Item]:
    if not config.data.test_path or not Path(config.data.test_path).exists():
        return []
    return catalogue.images(test_sets.located(config)[0][1], config, all_test=True)


def _spread(items: Sequence[Item]) -> Sequence[Item]:
    return items[:: max(1, len(items) // _IMAGES_LOOKED_AT)]


def _sides(items: Sequence[Item]) -> Iterator[int]:
    for item in items:
        if item.path is not None:
            with suppress(UnreadableImageError):
                yield min(item.raster().values.shape[1:])


def with_classes(config: Config) -> Config:
    """Fill in the classes alone, which needs no image to be read."""
    return config.changed("data", classes=_classes(config, catalogue.dealt_images(config)))


def _classes(config: Config, items: Sequence[Item]) -> list[str]:
    names = set(catalogue.class_names(items, config.data.aliases).values())
    classes = sorted(names, key=natural)
    if len(classes) < 2:
        held = f"only the class {quoted(classes[0])}" if classes else "no class"
        is_plain = config.data.task == "classify" and not config.data.labels
        cure = folders.EXPECTED if is_plain else "A model needs two, so label what is around it too."
        raise InputError(f"{config.data.path} holds {held}. {cure}")
    return _in_order_of_legend(classes, config) if any(item.chip for item in items) else classes


def _in_order_of_legend(classes: Sequence[str], config: Config) -> list[str]:
    found, aliases = {class_key(name): name for name in classes}, config.data.class_keys
    listed = [aliases.get(class_key(name), name) for name in config.data.legend]
    if absent := [name for name in listed if class_key(name) not in found]:
        log.warning("No pixel of %s has these classes of data.legend: %s", config.data.path, ", ".join(absent))
    return list(dict.fromkeys([*(found[key] for key in map(class_key, listed) if key in found), *classes]))


def _looked_at(config: Config, items: Sequence[Item]) -> dict[str, Any]:
    """Learn from a few images how many bands there are and, if they are not pictures, how to normalise them."""
    data, rasters = config.data, list(_decoded(_spread(items)))
    found: dict[str, Any] = {"band_count": data.channels}
    if rasters and not data.bands and not data.band_count:
        counts = [_band_count(raster) for _, raster in rasters]
        found["band_count"] = max(counts, key=counts.count)
    reader = Reader.of(config.changed("data", **found))
    pixels = [image[valid][::16] for image, valid in (reader.convert(raster, path) for path, raster in rasters)]
    # Pretrained weights bring their own scaling, and under privacy none may come from the stations' images.
    own_scaling = config.model.starts_from_weights or not config.disclosure.metrics
    if any(map(len, pixels)) and data.mean is None and not own_scaling and (data.scale or reader.band_count != 3):
        fractions = np.concatenate(pixels) / np.iinfo(reader.dtype).max
        found["mean"] = fractions.mean(axis=0).round(4).tolist()
        found["std"] = fractions.std(axis=0).clip(1e-3).round(4).tolist()
    return found


def _decoded(items: Sequence[Item]) -> Iterator[tuple[Path, Raster]]:
    for item in items:
        if item.path is not None:
            with suppress(UnreadableImageError):  # It is named when its turn comes.
                yield item.path, item.raster().thinned(128)


def _band_count(raster: Raster) -> int:
    """A grey picture counts as one in colour."""
    count = len(raster.content)
    return 3 if raster.values.dtype == np.uint8 and count == 1 else count


def deployable(config: Config) -> Config:
    """Resolve a config that real processes are to run."""
    if config.training.algorithm in BASELINES:
        raise InputError(f"{config.training.algorithm} is a baseline, not a federation. Run it with `fedrs simulate`.")
    if config.faults.kind:
        raise InputError("Only simulated stations can be made faulty. Use `fedrs simulate`, or remove [faults].")
    if config.data.test_path and config.make_algorithm().is_personal:
        raise InputError(
            f"Under {config.training.algorithm} the coordinator has no whole model to score on data.test_path. "
            "Remove that key, so that each station scores its own, or use `fedrs simulate`."
        )
    if config.stations.contacts:
        log.warning("stations.contacts is for `fedrs simulate`. Real stations come and go as their links let them")
    return resolved(config)


def is_synthetic(config: Config) -> bool:
    return config.data.path == SAMPLE
