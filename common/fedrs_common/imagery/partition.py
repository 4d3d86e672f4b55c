"""Splitting images into training and test sets, and dealing both to stations."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from fedrs_common import seeds
from fedrs_common.config import Config
from fedrs_common.config.sections import Stations
from fedrs_common.errors import InputError, quoted, suggestion
from fedrs_common.imagery import holdout, schemes
from fedrs_common.imagery.decoding import UnreadableImageError
from fedrs_common.imagery.labels import catalogue
from fedrs_common.imagery.labels.items import Item
from fedrs_common.names import natural

log = logging.getLogger(__name__)

Report: TypeAlias = Callable[[str], None]
"""Is told what is being done, and may raise to abandon it."""
_REPORT_EVERY = 16


@dataclass
class Share:
    train: list[Item] = field(default_factory=list)
    held_out: list[Item] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.train) + len(self.held_out)

    def in_reading_order(self) -> "Share":
        """Chips go scene by scene and row by row, so that neighbours are decoded together."""
        if not any(item.chip for item in self.train):
            return self
        return Share(*(sorted(side, key=lambda item: item.name) for side in (self.train, self.held_out)))


def _silently(activity: str) -> None:
    pass


def split(items: Sequence[Item], seed: int, fraction: float, limit_per_class: int | None = None) -> Share:
    """Hold out a fraction of each class by count, or the test side of a ready-made split.

    One image more or less draws its whole class anew, so it suits only a fixed set, such as the generated scenes.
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


def split_unread(items: Sequence[Item], config: Config) -> tuple[Share, list[Item]]:
    """Split what can be split without decoding. Return that, and the images that are left for `split_by_values`."""
    fraction, limit = config.held_out_fraction, config.data.limit_per_class
    whole = split(items, config.seed, fraction, limit)
    is_generated = any(item.path is None for item in items)
    if not fraction or is_generated:
        return whole, []
    undecided = list[Item]()
    for _, members in sorted(_by_class([item for item in items if item.side is None]).items()):
        # Unlike a permutation, this order does not change with the class's size, and so neither does a limit's choice.
        undecided += sorted(members, key=lambda item: seeds.derive(config.seed, "order", item.name))[:limit]
    ready_made = Share([item for item in whole.train if item.side], [item for item in whole.held_out if item.side])
    return ready_made, undecided


def split_by_values(items: Sequence[Item], config: Config, report: Report = _silently) -> Share:
    """An image that cannot be read has no side, and is named and left out."""
    whole = Share()
    for done, item in enumerate(items):
        if done % _REPORT_EVERY == 0:
            report(f"splitting images: {done} of {len(items)}")
        try:
            is_held_out = holdout.is_held_out(item.files, config.seed, config.held_out_fraction)
        except UnreadableImageError as error:
            log.warning("Skipping an image: %s", error)
        else:
            (whole.held_out if is_held_out else whole.train).append(item)
    return whole


def warn_of_thin_split(source: object, trained: Collection[str], scored: Collection[str], config: Config) -> None:
    """`trained` and `scored` are the classes on each side. Chance can leave a small archive's sides without some."""
    if untrained := sorted(set(scored) - set(trained), key=natural):
        log.warning(
            "Every image of %s in %s is held out, so none is trained on. Add images, or lower data.test_fraction.",
            ", ".join(map(repr, untrained)),
            source,
        )
    if config.held_out_fraction and not scored:
        log.warning(
            "No image of %s is held out, so none is scored on. Add images, or raise data.test_fraction.", source
        )


def listed(config: Config) -> list[Item]:
    """The images at `data.path` that are of the federation's classes."""
    found = catalogue.dealt_images(config)
    items = catalogue.matched(found, config, config.data.path, others_allowed=True)
    # A chip's side is drawn by chance, which the warning of a thin split covers.
    present = catalogue.names_in(item for item in items if item.side in (None, "train") or item.chip)
    for name in config.classes:
        if name not in present:
            raise InputError(
                f"data.classes lists {quoted(name)}, and {config.data.path} has no training images of it."
                f"{suggestion(name, catalogue.names_in(found))}"
            )
    return items


def checked(config: Config) -> list[Item]:
    """List the images, and find what would keep them from being dealt, without decoding one."""
    items = listed(config)
    whole, undecided = split_unread(items, config)
    _shared_out(Share(whole.train + undecided), config)
    return items


def deal(config: Config, report: Report = _silently) -> list[Share]:
    """Return each station's share of `data.path`."""
    return deal_items(listed(config), config, report)


def deal_items(items: Sequence[Item], config: Config, report: Report) -> list[Share]:
    unread, undecided = split_unread(items, config)
    read = split_by_values(undecided, config, report)
    whole = Share(unread.train + read.train, unread.held_out + read.held_out)
    if not whole.train:
        cause = "is held out. Add images, or lower data.test_fraction" if whole.held_out else "is unreadable"
        raise InputError(f"There is nothing to train on, as every image of {config.data.path} {cause}.")
    warn_of_thin_split(config.data.path, catalogue.names_in(whole.train), catalogue.names_in(whole.held_out), config)
    return _shared_out(whole, config)


def _shared_out(whole: Share, config: Config) -> list[Share]:
    """Every image goes into exactly one share."""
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
    return [share.in_reading_order() for share in shares]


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
    # A station is scored on the classes that it trains on, in the same proportions, and on all the others alike.
    names = [*train, *(name for name in held_out if name not in train)]
    counts = np.pad(counts, [(0, 0), (0, len(names) - len(train))])
    weights = np.where(counts.any(axis=0), counts, 1)
    held_counts = schemes.apportion(weights, np.array([len(held_out.get(name, [])) for name in names]))
    shares = [Share() for _ in counts]
    for column, name in enumerate(names):
        training, holding = iter(train.get(name, [])), iter(held_out.get(name, []))
        for station, share in enumerate(shares):
            share.train += [next(training) for _ in range(counts[station, column])]
            share.held_out += [next(holding) for _ in range(held_counts[station, column])]
    return shares
