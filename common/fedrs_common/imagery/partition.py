"""Splitting images into training and test sets, and dealing both to stations."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fedrs_common import seeds
from fedrs_common.config import Config
from fedrs_common.config.schema import Stations
from fedrs_common.errors import InputError, suggestion
from fedrs_common.imagery import catalogue, schemes
from fedrs_common.imagery.items import Item

log = logging.getLogger(__name__)


@dataclass
class Share:
    train: list[Item] = field(default_factory=list)
    held_out: list[Item] = field(default_factory=list)


def split(items: Sequence[Item], seed: int, fraction: float, limit_per_class: int | None = None) -> Share:
    """Hold out a fraction of each class, or the test side of a ready-made split.

    Only the seed and the class's own files decide which.
    """
    whole, side = Share(), catalogue.held_out_side(items)
    if side == "test" and any(item.side == "val" for item in items):
        log.info("The split has both a test and a validation side, and the validation side is not used")
    for name, members in sorted(_by_class(items).items()):
        order = [members[index] for index in seeds.generator(seed, "split", name).permutation(len(members))]
        free = [item for item in order if item.side is None][:limit_per_class]
        held = min(max(round(fraction * len(free)), fraction > 0), len(free) - 1)
        whole.held_out += free[:held]
        whole.train += free[held:] + [item for item in order if item.side == "train"][:limit_per_class]
        if side and fraction:
            whole.held_out += [item for item in order if item.side == side][:limit_per_class]
    return whole


def deal(config: Config) -> list[Share]:
    """Return each station's share of `data.path`. Every image is in exactly one."""
    found = catalogue.dealt_images(config)
    items = catalogue.matched(found, config, config.data.path, others_allowed=True)
    present = {item.class_name for item in items if item.side in (None, "train")}
    for name in config.classes:
        if name not in present:
            raise InputError(
                f"data.classes lists {name!r}, and {config.data.path} has no training images of it."
                f"{suggestion(name, {item.class_name for item in found})}"
            )
    whole = split(items, config.seed, config.held_out_fraction, config.data.limit_per_class)
    if config.held_out_fraction and not whole.held_out:
        raise InputError("With one image in each class, none is left to score on. Use more images.")
    if config.stations.partition == "folders":
        shares = _by_owner(whole, config.stations.count)
    else:
        shares = by_scheme(whole, config.stations, seeds.generator(config.seed, "partition"))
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


def by_scheme(whole: Share, stations: Stations, rng: np.random.Generator) -> list[Share]:
    train, held_out = _by_class(whole.train), _by_class(whole.held_out)
    sizes = np.array([len(members) for members in train.values()])
    counts = schemes.counts(stations, sizes, rng)
    # A station is scored on the classes that it trains on, in the same proportions.
    held_counts = schemes.apportion(counts, np.array([len(held_out.get(name, [])) for name in train]))
    shares = [Share() for _ in counts]
    for column, name in enumerate(train):
        training, holding = iter(train[name]), iter(held_out.get(name, []))
        for station, share in enumerate(shares):
            share.train += [next(training) for _ in range(counts[station, column])]
            share.held_out += [next(holding) for _ in range(held_counts[station, column])]
    return shares
