"""FedRS from its sources: the two test sets, and each source's stations under NIID-1 and NIID-2."""

import hashlib
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fedrs.output.progress import tracked
from fedrs_common import seeds
from fedrs_common.config.sections import Stations
from fedrs_common.dataset import layout
from fedrs_common.dataset.sources import Source
from fedrs_common.errors import InputError
from fedrs_common.imagery import decoding, partition
from fedrs_common.imagery.labels.items import Item
from fedrs_common.imagery.partition import Share

log = logging.getLogger(__name__)

_BALANCED = 10


@dataclass(frozen=True)
class SourceImages:
    """The images of one source in one folder."""

    source: str
    items: list[Item]


@dataclass
class Dataset:
    splits: dict[str, list[SourceImages]] = field(default_factory=dict)
    """For each split's folder, its stations in order."""
    test_sets: dict[str, list[SourceImages]] = field(default_factory=dict)
    duplicates: int = 0


@dataclass(frozen=True)
class Settings:
    seed: int
    alpha: float
    test_fraction: float
    limit_per_class: int | None


def deal(labelled: Sequence[tuple[Source, list[list[Item]]]], settings: Settings) -> Dataset:
    dataset = Dataset({split: [] for split in layout.SPLITS}, {name: [] for name in layout.TEST_SETS.values()})
    is_test, images = dict[bytes, bool](), 0
    for source, groups in labelled:
        whole = Share()
        for number, group in enumerate(tracked(groups, f"Reading {source.name}")):
            order = seeds.generator(settings.seed, "fedrs", source.name, number).permutation(len(group))
            contents = _contents([group[index] for index in order[: settings.limit_per_class]])
            _split(contents, settings.test_fraction, is_test, whole)
            images += len(contents)
        for split, scheme in zip(layout.SPLITS, ("dirichlet", "ds1"), strict=True):
            stations = Stations.model_validate({"count": source.stations, "partition": scheme, "alpha": settings.alpha})
            if len(whole.train) < source.stations:
                raise InputError(
                    f"{source.name} has {len(whole.train)} training images for its {source.stations} stations. "
                    "Give all of it, or leave it out."
                )
            rng = seeds.generator(settings.seed, split, source.name)
            shares = partition.by_scheme(Share(whole.train), stations, rng)
            dataset.splits[split] += [SourceImages(source.name, share.train) for share in shares]
        for holdings, items in zip(
            dataset.test_sets.values(), (whole.held_out, _balanced(whole.held_out, settings.seed)), strict=True
        ):
            holdings.append(SourceImages(source.name, items))
    dataset.duplicates = images - len(is_test)
    return dataset


def _contents(items: Sequence[Item]) -> dict[Item, bytes]:
    """Hash the decoded values, since two sources may store one image in different ways."""
    contents = {}
    for item in items:
        try:
            values = decoding.decode(*item.files).content
        except decoding.UnreadableImageError as error:
            log.warning("Skipping an image: %s", error)
        else:
            contents[item] = hashlib.sha256(repr(values.shape).encode() + values.tobytes()).digest()
    return contents


def _split(contents: Mapping[Item, bytes], fraction: float, is_test: dict[bytes, bool], whole: Share) -> None:
    """An image whose twin has been placed, in any class or source, goes to the same side."""
    copies = Counter(contents.values())
    room = round(fraction * len(contents)) - sum(count for content, count in copies.items() if is_test.get(content))
    for item, content in contents.items():
        if content not in is_test:
            is_test[content] = copies[content] <= room
            room -= copies[content] * is_test[content]
        (whole.held_out if is_test[content] else whole.train).append(item)


def _balanced(items: Sequence[Item], seed: int) -> list[Item]:
    taken, chosen = Counter[str](), []
    for index in seeds.generator(seed, "balanced").permutation(len(items)):
        taken[items[index].class_name] += 1
        if taken[items[index].class_name] <= _BALANCED:
            chosen.append(items[index])
    return chosen
