"""A model that fedrs trained, as the start of another run: whether it fits, and what is carried over.

Nothing here imports PyTorch, so that `fedrs init` can check a config against it.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open

from fedrs_common.config import Config
from fedrs_common.dataset import rgb_bands
from fedrs_common.errors import InputError
from fedrs_common.imagery.patches import SceneCodec
from fedrs_common.models.blueprint import Blueprint
from fedrs_common.names import class_key
from fedrs_common.tensors import Tensors
from fedrs_common.training import model_file

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EarlierModel:
    file: Path
    blueprint: Blueprint
    scene_codec: SceneCodec
    tensors: Tensors


def read(path: Path) -> EarlierModel:
    file = model_file.at(path)
    if not file.is_file():
        raise InputError(
            f"model.start_from: there is no model at {file}. Name the folder of a run that has ended, "
            "or its model.safetensors."
        )
    if _is_from_fedrs(file) is False:
        raise InputError(f"model.start_from: {file} was not written by fedrs. Name it in model.weights instead.")
    saved = model_file.read(file)
    if saved.untrained:
        log.warning("%s lacks what its stations kept personal, so those tensors start untrained", file)
    return EarlierModel(file, saved.blueprint, saved.scene_codec, saved.tensors)


def _is_from_fedrs(file: Path) -> bool | None:
    """Whether fedrs wrote the file, or None if it is no safetensors file. Only the header is read."""
    try:
        with safe_open(file, framework="np") as opened:
            return "fedrs" in (opened.metadata() or {})
    except SafetensorError:
        return None


def require_fit(earlier: EarlierModel, config: Config) -> None:
    if config.make_algorithm().closed_form:
        before = earlier.blueprint
        scaling = f", with data.mean = {list(before.mean)} and data.std = {list(before.std)}"
        if before.picture and before.picture.brightened:
            scaling = ""  # It is the published one, and to state it would leave the picture dark.
        raise InputError(
            f"{config.training.algorithm} solves for the head from the stations' images alone, so it would discard the "
            f"head of model.start_from and carry over only the backbone. For that, name {earlier.file} in "
            f"model.weights instead{scaling}. To go on from the head too, use an algorithm that trains, such as fedavg."
        )
    if unfit := [(key, was, now) for key, was, now in _shaping(earlier.blueprint, config) if was != now]:
        found = "; ".join(f"its {key} is {_shown(was)}, and this run's is {_shown(now)}" for key, was, now in unfit)
        cure = ", ".join(f"no {key}" if was is None else f"{key} = {was!r}" for key, was, _ in unfit)
        bands = " (with data.bands, if the files have more)" if earlier.blueprint.bands != config.data.channels else ""
        raise InputError(f"This run cannot start from {earlier.file}: {found}. Set {cure}{bands}.")


def _shown(value: object) -> str:
    return "unset" if value is None else repr(value)


def _shaping(earlier: Blueprint, config: Config) -> Iterator[tuple[str, object, object]]:
    """The settings without which the earlier weights mean nothing: each key, its value then, and its value now."""
    model, data = config.model, config.data
    yield "data.task", earlier.task_name or "classify", data.task
    yield "model.name", earlier.name, model.name
    yield "model.head", earlier.head, config.head
    yield "model.features", earlier.features, model.features
    yield "model.norm", earlier.norm, model.norm
    yield "data.image_size", earlier.image_size, config.image_size
    yield "data.band_count", earlier.bands, data.channels
    if earlier.bands == data.channels:
        places = (earlier.picture.places if earlier.picture else (), rgb_bands.places(data))
        then, now = ([data.taken_bands[place] for place in own] or None for own in places)
        yield "data.rgb_bands", then, now
    if data.mean is not None:  # Else they are inherited.
        yield "data.mean", list(earlier.mean), data.mean
        yield "data.std", list(earlier.std), data.std


def rows_by_class(earlier: Sequence[str], config: Config) -> dict[int, int]:
    """For each of the run's classes that the earlier model knows, the row of its head.

    If aliases merge several classes into one, it takes the row that has its own name, or else the first.
    """
    keys, rows = config.data.class_keys, dict[int, int]()
    for row, name in enumerate(earlier):
        if (own := keys.get(class_key(name))) is not None:
            label = config.classes.index(own)
            if label not in rows or class_key(own) == class_key(name):
                rows[label] = row
    return dict(sorted(rows.items()))


def announce(earlier: EarlierModel, config: Config) -> None:
    """Log what a run that begins carries over."""
    before, now = earlier.blueprint.classes, config.classes
    rows = rows_by_class(before, config)
    kept = [now[new] if now[new] == before[old] else f"{now[new]} (was {before[old]})" for new, old in rows.items()]
    added = [name for label, name in enumerate(now) if label not in rows]
    dropped = [name for row, name in enumerate(before) if row not in rows.values()]
    log.log(
        logging.WARNING if added or dropped else logging.INFO,
        "Starting from %s. Classes kept: %s. Added, with untrained rows in the head: %s. Dropped: %s.",
        earlier.file,
        *(", ".join(names) or "none" for names in (kept, added, dropped)),
    )
    # These describe the files or the link and not the network, so another archive may need others.
    then, today = _reading(earlier.scene_codec), _reading(SceneCodec.of(config))
    if earlier.scene_codec.reader.as_stored and config.data.scale is not None:
        log.warning("The earlier model ignored scale and offset tags, and this run honours any that its files have")
    if changed := [f"{key} was {then[key]} and is {today[key]}" for key in then if then[key] != today[key]]:
        log.warning(
            "The earlier model saw its images otherwise: %s. If that is not meant, set them as they were.",
            "; ".join(changed),
        )


def _reading(scene_codec: SceneCodec) -> dict[str, object]:
    reader, quality = scene_codec.reader, scene_codec.quality
    return {
        "data.bands": list(reader.bands) if reader.bands else "unset",
        "data.scale": list(reader.scale) if reader.scale else "unset",
        "data.nodata": list(reader.nodata) if reader.nodata else "unset",
        "data.cloud_band": reader.clouds.band if reader.clouds else "unset",
        "data.period_days": reader.period_days or "unset",
        "patches.mask_ratio": scene_codec.ratio,
        "patches.codec": "lossless" if quality is None else f"{scene_codec.format} at quality {quality}",
        "patches.mask": "lattice" if scene_codec.lattice else "random",
        "patches.scene_bytes": scene_codec.budget or "unset",
    }


def dropped_head_warning(config: Config) -> str | None:
    """If model.weights names a whole model, of which it takes only the backbone."""
    if config.model.weights is None or config.make_algorithm().closed_form:
        return None
    file = model_file.at(Path(config.model.weights))
    if not file.is_file() or not _is_from_fedrs(file):
        return None
    return (
        f"model.weights takes only the backbone of {file}, and leaves its trained head and its input scaling behind. "
        "To continue from the whole model, name it in model.start_from instead."
    )
