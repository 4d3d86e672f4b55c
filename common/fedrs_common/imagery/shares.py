"""What identifies a share of images, for caches and for resuming its transfer."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from fedrs_common import storage
from fedrs_common.config import Config
from fedrs_common.imagery.labels.items import Item
from fedrs_common.imagery.partition import Share
from fedrs_common.imagery.patches import SceneCodec
from fedrs_common.imagery.rasters import scenes
from fedrs_common.imagery.sensor import Sensor


class ImageFile(NamedTuple):
    """What is known of an image without decoding it."""

    stamp: str
    """Changes when the file does, or the way in which it is read."""
    label: int
    held_out: bool | None
    """None if that follows from its values, and so is as it was for the same stamp."""


def settings(config: Config, own: Sensor | None = None) -> dict[str, Any]:
    return {
        **json.loads(json.dumps(SceneCodec.of(config, own).settings())),  # With lists for tuples, as on the wire.
        "classes": config.classes,
        "test_fraction": config.held_out_fraction,
        "limit_per_class": config.data.limit_per_class,
        "partition": config.stations.partition,
        "alpha": config.stations.alpha,
    }


def deal_settings(config: Config) -> dict[str, Any]:
    """The settings on which the data server and the coordinator must agree."""
    common = settings(config)
    if config.data.task != "classify" or config.data.chip_size:
        common |= {"task": config.data.task, "chip_size": config.chip_size}
    return {**common, "count": config.stations.count}


def fingerprint(share: Share, config: Config, own: Sensor | None = None) -> str:
    stamps = [[item.stamp() for item in part] for part in (share.train, share.held_out)]
    return storage.fingerprint(settings(config, own), stamps)


def files(share: Share, config: Config, own: Sensor | None = None) -> list[ImageFile]:
    """In the order of their places."""
    reading = SceneCodec.of(config, own).settings()
    return [*_files(share.train, config, reading, False), *_files(share.held_out, config, reading, True)]


def files_split_by_values(items: Sequence[Item], config: Config, own: Sensor | None = None) -> list[ImageFile]:
    return _files(items, config, [SceneCodec.of(config, own).settings(), config.held_out_fraction], None)


def _files(items: Sequence[Item], config: Config, reading: Any, held_out: bool | None) -> list[ImageFile]:
    if any(item.tags is not None or item.chip for item in items):
        return []  # Their labels are not in their names, so each is read again, and then known by its pixels.
    labels = {name: label for label, name in enumerate(config.classes)}
    way = storage.fingerprint(reading)
    stamps = (storage.fingerprint(way, scenes.version(item.files) or item.name) for item in items)
    return [ImageFile(stamp, labels[item.class_name], held_out) for stamp, item in zip(stamps, items, strict=True)]
