"""From datasets that have been read to the keys of a config that they decide, and to the stations' shares."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from fedrs.objects.datasets import Contents, Entry
from fedrs_common import storage
from fedrs_common.config import Config
from fedrs_common.dataset import test_sets
from fedrs_common.errors import InputError, quoted
from fedrs_common.imagery import holdout, partition
from fedrs_common.imagery.labels.items import Item
from fedrs_common.imagery.partition import Share
from fedrs_common.imagery.reader import Reader, resized
from fedrs_common.imagery.trained import Unseen
from fedrs_common.names import class_key, class_keys, natural
from fedrs_common.tasks import UNLABELLED, Label
from fedrs_common.tasks.truth import Truth, group_of, identity_of
from fedrs_common.tensors import Array

log = logging.getLogger(__name__)

_IMAGES_LOOKED_AT = 256
_SIDES = range(16, 1025)


def data_keys(datasets: Sequence[Contents], written: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys of [data] that follow from the datasets, and that `written` does not set."""
    first = datasets[0].entries[0].pixels.spec.shape
    found: dict[str, Any] = {"band_count": first[2]}
    if "image_size" not in written:
        found["image_size"] = _side(datasets, first[0])
    if "classes" not in written:
        found["classes"] = _classes(datasets, written)
    if any(entry.pixels.spec.dtype != np.uint8 for _, _, entry in _each(datasets)):
        found["scale"] = [0.0, 1.0]  # Stations then keep 16 bits.
    return {key: value for key, value in found.items() if key not in written}


def _each(datasets: Sequence[Contents]) -> Iterator[tuple[Contents, int, Entry]]:
    return ((dataset, number, entry) for dataset in datasets for number, entry in enumerate(dataset.entries))


def _side(datasets: Sequence[Contents], side: int) -> int:
    for dataset, number, entry in _each(datasets):
        rows, columns, _ = entry.pixels.spec.shape
        if (rows, columns) != (side, side) or side not in _SIDES:
            raise dataset.complaint(
                number,
                f"its image has {rows} by {columns} pixels, and all must be one square of {_SIDES[0]} to {_SIDES[-1]} "
                f"a side{f', such as the first of {side}' * bool(number)}. To have them resized, set data.image_size",
            )
    return side


def _classes(datasets: Sequence[Contents], written: Mapping[str, Any]) -> list[str]:
    named = [dataset.names for dataset in datasets if dataset.names]
    if not named:
        is_tagged = written.get("task") == "multilabel"
        counts = (e.label.spec.size if is_tagged else max(e.indices, default=0) + 1 for _, _, e in _each(datasets))
        if (count := max(counts)) < 2:
            raise InputError("Every label of the datasets is 0, and a model needs two classes. Check the labels.")
        return [str(index) for index in range(count)]
    agree = all(names == named[0] for names in named)
    if not agree and (unnamed := [dataset.where for dataset in datasets if not dataset.names]):
        raise InputError(f"The datasets have different `classes`, and {unnamed[0]} has none. Set data.classes.")
    if any(not isinstance(name, str) for name in written.get("aliases", {}).values()):
        raise InputError("data.aliases can give a list of classes only for labels in files. Name one class.")
    aliases = class_keys((), written.get("aliases", {}))
    every = (aliases.get(class_key(name), name) for names in named for name in names)
    distinct = list({class_key(name): name for name in every}.values())
    return distinct if agree else sorted(distinct, key=natural)


def with_scaling(config: Config, stations: Sequence[Contents]) -> Config:
    """Measure data.mean and data.std. Three bands keep ImageNet's, with which a passed backbone may have learnt."""
    data = config.data
    if data.mean or data.channels == 3 or config.model.starts_from_weights or not config.disclosure.metrics:
        return config
    _require_bands(stations, data.channels)
    entries = [entry for _, _, entry in _each(stations)]
    images = (entry.pixels.read() for entry in entries[:: max(1, len(entries) // _IMAGES_LOOKED_AT)])
    fractions = np.concatenate(
        [image[::4, ::4].reshape(-1, data.channels) / np.iinfo(image.dtype).max for image in images]
    )
    mean, std = fractions.mean(axis=0), fractions.std(axis=0).clip(1e-3)
    return config.changed("data", mean=mean.round(4).tolist(), std=std.round(4).tolist())


def _require_bands(datasets: Sequence[Contents], bands: int) -> None:
    for dataset, number, entry in _each(datasets):
        if (own := entry.pixels.spec.shape[2]) != bands:
            raise dataset.complaint(number, f"its image has {own} bands, and the run's have {bands}. Give all the same")


@dataclass(frozen=True, slots=True, kw_only=True)
class _DatasetItem(Item):
    entry: Entry
    run_indices: Mapping[int, int]
    """The run's index for each of the dataset's classes."""

    def example(self, reader: Reader, classes: Sequence[str]) -> tuple[Array, Label]:
        pixels = self.entry.pixels.read()
        if pixels.dtype != reader.dtype:
            pixels = np.rint(pixels * (np.iinfo(reader.dtype).max / np.iinfo(pixels.dtype).max)).astype(reader.dtype)
        return resized(pixels, reader.size), self._label(reader.size, classes)

    def _label(self, side: int, classes: Sequence[str]) -> Label:
        if self.tags is None:
            return classes.index(self.class_name)
        if len(self.entry.label.spec.shape) == 1:
            return np.isin(classes, self.tags).astype(np.uint8)
        return np.asarray(Image.fromarray(self._own_pixels()).resize((side, side), Image.Resampling.NEAREST))

    def _own_pixels(self) -> Array:
        table = np.full(UNLABELLED + 1, UNLABELLED, np.uint8)
        table[list(self.run_indices)] = list(self.run_indices.values())
        return np.asarray(table[self.entry.label.read()])

    def truth(self, reader: Reader, classes: Sequence[str]) -> Truth:
        """A mask that is larger than the model's images is scored at their size, which counts no pixel twice."""
        stored, shape = self.entry.pixels.digest.hex(), self.entry.label.spec.shape
        if len(shape) < 2:
            return Truth(identity_of(stored))
        pixels = self._own_pixels() if max(shape) <= reader.size else np.asarray(self._label(reader.size, classes))
        return Truth(identity_of(stored), np.asarray(group_of(stored)), pixels)


def items(dataset: Contents, config: Config) -> list[_DatasetItem]:
    _require_bands([dataset], config.data.channels)
    places, found = _run_indices(dataset, config), []
    for number, entry in enumerate(dataset.entries):
        names = tuple(config.classes[places[index]] for index in entry.indices)
        # Caches know an image by its name, so that has to change when the image or its label does.
        content = storage.fingerprint(entry.pixels.digest.hex(), entry.label.digest.hex(), names)
        name = f"{dataset.where}/{number:09}-{content}"
        tags = None if config.data.task == "classify" else names
        found.append(_DatasetItem(min(names, default=""), name, None, tags=tags, entry=entry, run_indices=places))
    return found


def _run_indices(dataset: Contents, config: Config) -> dict[int, int]:
    """Match a dataset's classes to the run's by name, since a folder that lacks one counts the rest otherwise."""
    names, keys, places = dataset.names or config.classes, config.data.class_keys, dict[int, int]()
    for number, entry in enumerate(dataset.entries):
        if config.data.task == "multilabel" and (length := entry.label.spec.size) != len(names):
            raise dataset.complaint(number, f"its label has {length} places, for {len(names)} classes. Give one each")
        for index in set(entry.indices) - places.keys():
            if index >= len(names):
                raise dataset.complaint(
                    number, f"its label is {index}, and there are {len(names)} classes. Count from 0"
                )
            if class_key(names[index]) not in keys:
                raise dataset.complaint(
                    number, f"its class {quoted(names[index])} is not in data.classes. Add it there, or to data.aliases"
                )
            places[index] = config.classes.index(keys[class_key(names[index])])
    return places


def shares(stations: Sequence[Contents], config: Config) -> list[Share]:
    """Return each station's share. An image's own values decide whether it is held out, as a file's do."""
    found = [Share() for _ in stations]
    for dataset, share in zip(stations, found, strict=True):
        for item in items(dataset, config):
            is_held_out = holdout.draw(item.entry.pixels.digest, config.seed) < config.held_out_fraction
            (share.held_out if is_held_out else share.train).append(item)
        if not share.train:
            raise InputError(f"Every image of {dataset.where} is held out. Add images, or pass a dataset as `test=`.")
    trained = {name for share in found for item in share.train for name in item.class_names}
    scored = {name for share in found for item in share.held_out for name in item.class_names}
    partition.warn_of_thin_split("the datasets", trained, scored, config)
    if absent := [name for name in config.classes if name not in trained | scored]:
        log.warning("No station has an image of these classes: %s. Labels count from 0", ", ".join(absent))
    return found


def unseen(test: Sequence[_DatasetItem], stations: Sequence[Contents]) -> list[Item]:
    """Return the images of `test=` that no station has."""
    trained = {entry.pixels.digest for _, _, entry in _each(stations)}
    kept: list[Item] = [item for item in test if item.entry.pixels.digest not in trained]
    return test_sets.scored(list(test), Unseen(kept, len(test) - len(kept), is_all_seen=not kept), "`test=`")


def fingerprint(*groups: Sequence[Item]) -> str:
    return storage.fingerprint([[item.name for item in group] for group in groups])
