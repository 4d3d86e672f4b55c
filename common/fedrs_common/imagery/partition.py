"""Splitting images into training and test sets, and dealing both to stations."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fedrs_common import seeds
from fedrs_common.config import Config
from fedrs_common.errors import InputError, suggestion
from fedrs_common.imagery import catalogue, schemes
from fedrs_common.imagery.catalogue import Item


@dataclass
class Share:
    train: list[Item] = field(default_factory=list)
    held_out: list[Item] = field(default_factory=list)


def split(items: Sequence[Item], seed: int, fraction: float, limit_per_class: int | None = None) -> Share:
    """Hold out a fraction of each class. Only the seed and the class's own files decide which."""
    whole = Share()
    for name, members in sorted(_by_class(items).items()):
        order = seeds.generator(seed, "split", name).permutation(len(members))[:limit_per_class]
        held = min(max(round(fraction * len(order)), fraction > 0), len(order) - 1)
        whole.held_out += [members[index] for index in order[:held]]
        whole.train += [members[index] for index in order[held:]]
    return whole


def deal(config: Config) -> list[Share]:
    """Return each station's share of `data.path`. Every image is in exactly one."""
    found = catalogue.dealt_images(config)
    present = {item.class_name for item in found}
    for name in config.classes:
        if name not in present:
            raise InputError(
                f"data.classes lists {name!r}, and {config.data.path} has no images of it.{suggestion(name, present)}"
            )
    items = catalogue.only(found, config.classes, config.data.path)
    whole = split(items, config.seed, config.held_out_fraction, config.data.limit_per_class)
    if config.held_out_fraction and not whole.held_out:
        raise InputError("With one image in each class, none is left to score on. Use more images.")
    by_folders = config.stations.partition == "folders"
    shares = _by_owner(whole, config.stations.count) if by_folders else _by_scheme(whole, config)
    for station, share in enumerate(shares):
        if not share.train:
            raise InputError(
                f"Partition {config.stations.partition!r} leaves station {station} none of the {len(whole.train)} "
                "training images. Use fewer stations or more images."
            )
    return shares


def _by_class(items: Sequence[Item]) -> dict[str, list[Item]]:
    groups: dict[str, list[Item]] = {}
    for item in items:
        groups.setdefault(item.class_name, []).append(item)
    return groups


def _by_owner(whole: Share, stations: int) -> list[Share]:
    return [
        Share([i for i in whole.train if i.owner == station], [i for i in whole.held_out if i.owner == station])
        for station in range(stations)
    ]


def _by_scheme(whole: Share, config: Config) -> list[Share]:
    train, held_out = _by_class(whole.train), _by_class(whole.held_out)
    sizes = np.array([len(members) for members in train.values()])
    counts = schemes.counts(config.stations, sizes, seeds.generator(config.seed, "partition"))
    # A station is scored on the classes that it trains on, in the same proportions.
    held_counts = schemes.apportion(counts, np.array([len(held_out.get(name, [])) for name in train]))
    shares = [Share() for _ in counts]
    for column, name in enumerate(train):
        training, holding = iter(train[name]), iter(held_out.get(name, []))
        for station, share in enumerate(shares):
            share.train += [next(training) for _ in range(counts[station, column])]
            share.held_out += [next(holding) for _ in range(held_counts[station, column])]
    return shares
