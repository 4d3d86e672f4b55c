"""Splitting images into training and test sets, and dealing both to stations."""

import logging
import statistics
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fedrs_common import seeds
from fedrs_common.coarse import Group
from fedrs_common.config import Config
from fedrs_common.config.sections import Stations
from fedrs_common.errors import InputError, quoted, suggestion
from fedrs_common.imagery import holdout, schemes
from fedrs_common.imagery.decoding import UnreadableImageError
from fedrs_common.imagery.holdout import Identity
from fedrs_common.imagery.labels import catalogue
from fedrs_common.imagery.labels.chips.draws import CHIPS_A_BLOCK, Draws
from fedrs_common.imagery.labels.items import Item
from fedrs_common.imagery.rasters import plots
from fedrs_common.imagery.rasters.orientation import Box
from fedrs_common.imagery.rasters.plots import Plot
from fedrs_common.imagery.trained import Report, Trained, silently
from fedrs_common.names import class_key, natural

log = logging.getLogger(__name__)


@dataclass
class Share:
    train: list[Item] = field(default_factory=list)
    held_out: list[Item] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.train) + len(self.held_out)

    def coarse_labels(self, config: Config, whose: object = "a station's share") -> dict[str, Group]:
        return catalogue.coarse_labels([*self.train, *self.held_out], config, whose)

    def in_reading_order(self) -> "Share":
        """Chips go scene by scene and row by row, so that neighbours are decoded together."""
        if not any(item.chip for item in self.train):
            return self
        return Share(*(sorted(side, key=lambda item: item.name) for side in (self.train, self.held_out)))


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


def _split_unread(items: Sequence[Item], config: Config) -> tuple[Share, list[Item]]:
    """Split what can be split without decoding. Return that, and the images that are left for `_drawn`."""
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


def separated(items: Sequence[Item], config: Config, trained: Trained, report: Report = silently) -> Share:
    """Split the images, add those that train to `trained`, and hold out nothing that has ever trained."""
    ready_made, undecided = _split_unread(items, config)
    identities = _without_crowded_places(
        trained.identities([*ready_made.train, *ready_made.held_out, *undecided], report)
    )
    drawn = _drawn(undecided, identities, config, trained)
    train, drawn_out = ready_made.train + drawn.train, ready_made.held_out + drawn.held_out
    trained.add(train, identities)
    held_out, seen, _ = trained.unseen(drawn_out)
    if seen:
        log.warning(
            "%d of %d held-out images are left out, in whole or in part, as they or their ground have been trained on",
            seen,
            len(drawn_out),
        )
    return Share(train, held_out)


def _without_crowded_places(identities: Mapping[Item, Identity]) -> dict[Item, Identity]:
    """A place that holds most of the images, or a whole class, parts nothing, as when one georeference was copied."""
    stacks = Counter(one.plot for one in set(identities.values()) if one.plot)
    are_few, placed = len(stacks) <= len(catalogue.names_in(identities)), stacks.total()
    crowded = {plot for plot, images in stacks.items() if images > 1 and (are_few or 2 * images > placed)}
    return {item: one._replace(plot=None) if one.plot in crowded else one for item, one in identities.items()}


def _drawn(items: Sequence[Item], identities: Mapping[Item, Identity], config: Config, trained: Trained) -> Share:
    """Split whole images by their values, or by blocks where they share ground. One that cannot be read is named."""
    for item in items:
        if item not in identities:
            try:
                trained.identify(item)
            except UnreadableImageError as error:
                log.warning("Skipping an image: %s", error)
    readable = {item: identities[item] for item in items if item in identities}
    whole, sides, by_blocks = Share(), trained.draws.sides, _sides_by_blocks(readable.values(), config, trained.draws)
    for item, (content, plot) in readable.items():
        if plot not in by_blocks and not sides.get(plot or content):
            is_drawn = holdout.draw(content, config.seed) < config.held_out_fraction
            sides[plot or content] = "test" if is_drawn and content not in trained.contents else "train"
        if side := sides[plot or content]:
            (whole.held_out if side == "test" else whole.train).append(item)
    if lost := len(readable) - len(whole):
        log.warning("%d of %d images are left out, as they overlap held-out ones", lost, len(readable))
    return whole


def _sides_by_blocks(images: Iterable[Identity], config: Config, draws: Draws) -> set[Plot]:
    """Draw the sides of the images that overlap another, or show its ground on another date. Return their places."""
    placed = Counter(image.plot for image in dict.fromkeys(images) if image.plot)
    overlapping = plots.overlapping(list(placed))
    shared = [plot for plot, dates in placed.items() if dates > 1 or plot in overlapping]
    if shared:
        side = statistics.median_low(max(plot.width, plot.height) for plot in shared)
        draws.lay_blocks(shared, side, CHIPS_A_BLOCK * side, config.seed, config.held_out_fraction)
        whole = ((plot, draws.blocks[plot].held_out_draw(Box(0, 0, plot.width, plot.height))) for plot in shared)
        draws.part(list(whole), plots.OVERLAPPING)
    return set(shared)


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


def listed(config: Config, draws: Draws | None = None) -> list[Item]:
    """The images at `data.path` that are of the federation's classes."""
    found = catalogue.dealt_images(config, draws)
    items = catalogue.matched(found, config, config.data.path, others_allowed=True)
    # A chip's side is drawn by chance, which the warning of a thin split covers.
    present = catalogue.names_in(item for item in items if item.side in (None, "train") or item.chip)
    written = {class_key(name) for name in {name for item in items for name in item.as_written}}
    present.update(*(group for alias, group in config.data.coarse_labels.items() if class_key(alias) in written))
    for name in config.classes:
        if name not in present:
            raise InputError(
                f"data.classes lists {quoted(name)}, and {config.data.path} has no training images of it."
                f"{suggestion(name, catalogue.names_in(found))}"
            )
    return items


def check(config: Config) -> None:
    """Find what would keep the images from being dealt, without decoding one."""
    whole, undecided = _split_unread(listed(config), config)
    _shared_out(Share(whole.train + undecided), config)


def deal(config: Config, trained: Trained | None = None, report: Report = silently) -> list[Share]:
    """Return each station's share of `data.path`. `trained` is what the run has trained on so far, and is added to."""
    trained = trained or Trained()
    whole = separated(listed(config, trained.draws), config, trained, report)
    if not whole.train:
        cause = "is held out. Add images, or lower data.test_fraction" if whole.held_out else "is unreadable"
        raise InputError(f"There is nothing to train on, as every image of {config.data.path} {cause}.")
    warn_of_thin_split(config.data.path, catalogue.names_in(whole.train), catalogue.names_in(whole.held_out), config)
    shares = _shared_out(whole, config)
    for station, share in enumerate(shares):
        share.coarse_labels(config, f"station {station}'s share of {config.data.path}")
    return shares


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
