"""Which labelled images a folder or a CSV holds, under the federation's class names. Nothing is decoded here."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fedrs_common.config import SAMPLE, Config
from fedrs_common.errors import InputError, suggestion
from fedrs_common.imagery import samples
from fedrs_common.imagery.labels import folders, label_table
from fedrs_common.imagery.labels.items import Item, Listing
from fedrs_common.names import class_key

log = logging.getLogger(__name__)

_NAMED_IN_THE_LOG = 20


def listing(source: Path, class_keys: Mapping[str, str] | None = None) -> Listing:
    if source.suffix.lower() in label_table.SUFFIXES and not source.is_dir():
        if not source.exists():
            raise InputError(f"No such file: {source}.")
        found = label_table.scan(source)
    else:
        found = folders.scan(source, class_keys or ())
    if not found.items:
        first = f" {found.skipped[0][0]} is skipped because {found.skipped[0][1]}." if found.skipped else ""
        raise InputError(f"{source} holds no images with a class.{first} {folders.EXPECTED}")
    return found


def scan(source: Path, class_keys: Mapping[str, str] | None = None) -> list[Item]:
    """List the images, and name in the log what is skipped."""
    found = listing(source, class_keys)
    for path, reason in found.skipped[:_NAMED_IN_THE_LOG]:
        log.warning("Skipping %s: %s", path, reason)
    if len(found.skipped) > _NAMED_IN_THE_LOG:
        log.warning("Skipping %d files in all. `fedrs inspect` names them.", len(found.skipped))
    return found.items


def dealt_images(config: Config) -> list[Item]:
    """List everything at `data.path`."""
    if config.data.path is None:
        raise InputError("data.path is not set, so there are no images to deal. Give --data FOLDER.")
    by_folders = config.stations.partition == "folders"
    if config.data.path == SAMPLE:
        if by_folders:
            raise InputError("The sample scenes have no station folders. Choose another stations.partition.")
        return [Item(c, f"{c}/{n:03}", None) for c in samples.CLASSES for n in range(samples.PER_CLASS)]
    root, keys = Path(config.data.path), config.data.class_keys
    if not by_folders:
        return scan(root, keys)
    sites = folders.station_folders(root if config.stations.count == 1 else folders.unwrapped(root))
    if len(sites) != config.stations.count:
        raise InputError(
            f"{root} holds {len(sites)} station folders, and stations.count is {config.stations.count}. "
            "With partition 'folders', the two must be equal."
        )
    return [
        replace(item, name=f"{site.name}/{item.name}", owner=station)
        for station, site in enumerate(sites)
        for item in scan(site, keys)
    ]


def class_names(items: Sequence[Item], aliases: Mapping[str, str]) -> dict[str, str]:
    """Map each spelling among `items` to its class. The first spelling in order names the class."""
    renamed = {class_key(alias): name for alias, name in aliases.items()}
    spelled = {name: renamed.get(class_key(name), name) for name in sorted({item.class_name for item in items})}
    first = {class_key(name): name for name in [*reversed(spelled.values()), *aliases.values()]}
    return {written: first[class_key(name)] for written, name in spelled.items()}


def matched(items: Sequence[Item], config: Config, source: object, *, others_allowed: bool = False) -> list[Item]:
    """Rename the items' classes to the federation's. With `others_allowed`, the rest are left out and named."""
    keys, classes = config.data.class_keys, config.classes
    names = {name: keys.get(class_key(name)) for name in sorted({item.class_name for item in items})}
    if others := [name for name, known in names.items() if known is None]:
        if not others_allowed or len(others) == len(names):
            example = next(item.path for item in items if item.class_name == others[0])
            raise InputError(
                f"{source} has the class {others[0]!r} (as in {example}), which the federation lacks."
                f"{suggestion(others[0], classes)} Rename it, map it in data.aliases, or move it away. "
                f"The classes are: {', '.join(classes)}."
            )
        log.warning("Leaving out the classes of %s that are not in data.classes: %s", source, ", ".join(others))
    return [replace(item, class_name=name) for item in items if (name := names[item.class_name]) is not None]


def held_out_side(items: Sequence[Item]) -> str | None:
    sides = {item.side for item in items}
    return next((side for side in ("test", "val") if side in sides), None)
