"""Images as the cache is given them: a stamp for each, and a way to decode those that it does not know."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeAlias

from fedrs_common import storage
from fedrs_common.coarse import Group
from fedrs_common.config import Config
from fedrs_common.imagery import shares
from fedrs_common.imagery.labels.items import Item, Owner
from fedrs_common.imagery.partition import Share
from fedrs_common.imagery.patches import SceneCodec, View
from fedrs_common.imagery.rasters import scenes
from fedrs_common.imagery.rasters.ground import Footprint
from fedrs_common.imagery.sensor import Sensor
from fedrs_common.imagery.trained import Trained

Views: TypeAlias = Callable[[Sequence[int]], Iterable[View]]
"""A function from places in a source to those of their images that can be read."""


@dataclass(frozen=True)
class Source:
    stamps: Sequence[str]
    """One for each place. It changes whenever decoding could give other pixels, another label or another side."""
    views: Views
    class_indices: Sequence[int] | None = None
    """Each image's label, where the stamps leave that out, so that a new class has no other image decoded again."""
    folder: Path | None = None
    """A station's own folder, whose split nobody else has seen."""
    footprint: Footprint | None = None
    owners: Callable[[int], list[Owner]] = lambda place: []
    """The samples that each place has labels of. With none, an image is a sample that is known by its row."""
    coarse_labels: Mapping[str, Group] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.stamps)


def received(fingerprint: str, count: int, views: Views) -> Source:
    """Return images that are known only as a whole, such as a data server's share."""
    return Source([storage.fingerprint(fingerprint, place) for place in range(count)], views)


def already_split(share: Share, config: Config, own: Sensor | None = None) -> Source:
    """Return images on this machine, each of which has its side."""
    items, scene_codec = [*share.train, *share.held_out], SceneCodec.of(config, own)
    views = partial(scene_codec.views, share, config.classes)
    # A chip's labels also depend on how the ground around it is split, and a table's rows share one file.
    if config.data.columns or any(item.chip for item in items):
        versions = [scenes.version(files) for files in dict.fromkeys(item.files for item in items)]
        return received(storage.fingerprint(shares.fingerprint(share, config, own), versions), len(items), views)
    sides = ["train"] * len(share.train) + ["held out"] * len(share.held_out)
    return _of_files(items, sides, config, scene_codec, views)


def owners_in(share: Share, image_size: int, trained: Trained | None = None) -> Callable[[int], list[Owner]]:
    """With `trained`, a whole image is known by its stored values, and so whatever a run's size and bands are."""
    items = [*share.train, *share.held_out]

    def owners(place: int) -> list[Owner]:
        if (item := items[place]).chip and item.units:
            return item.units.owners(item.chip, image_size)
        return [Owner(storage.fingerprint(trained.identify(item).content.hex()))] if trained and item.path else []

    return owners


def _of_files(items: Sequence[Item], sides: Sequence[str], config: Config, codec: SceneCodec, views: Views) -> Source:
    classes, has_tags = config.classes, any(item.tags is not None for item in items)
    reading = storage.fingerprint(codec.settings(), classes if has_tags else None)
    stamps = [
        storage.fingerprint(reading, scenes.version(item.files) or item.name, item.tags, side)
        for item, side in zip(items, sides, strict=True)
    ]
    indices = {name: index for index, name in enumerate(classes)}
    return Source(stamps, views, None if has_tags else [indices[item.class_name] for item in items])
