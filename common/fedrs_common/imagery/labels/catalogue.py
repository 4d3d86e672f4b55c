"""Which labelled images a folder or a CSV holds, under the federation's class names. Nothing is decoded here."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fedrs_common.config import SAMPLE, Config
from fedrs_common.errors import InputError, suggestion
from fedrs_common.imagery import samples
from fedrs_common.imagery.labels import folders, label_table
from fedrs_common.imagery.labels.items import Item, Listing
from fedrs_common.imagery.labels.roles import DoubtfulLabelsError
from fedrs_common.imagery.rasters import scenes
from fedrs_common.names import class_key, natural

log = logging.getLogger(__name__)

_NAMED_IN_THE_LOG = 20
_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:\.0+)?")


def listing(source: Path, class_keys: Mapping[str, str] | None = None) -> Listing:
    if source.suffix.lower() in label_table.SUFFIXES and not source.is_dir():
        if not source.exists():
            raise InputError(f"No such file: {source}.")
        found = label_table.scan(source, class_keys or ())
    else:
        found = folders.scan(source, class_keys or ())
    found = found.as_scenes()
    if not found.items:
        first = f" {found.skipped[0][0]} is skipped because {found.skipped[0][1]}." if found.skipped else ""
        tables = sorted(path for path in source.glob("*") if path.suffix.lower() in label_table.SUFFIXES)
        cure = f"If {tables[0]} has the labels, give that file." if tables else folders.EXPECTED
        raise InputError(f"{source} holds no images with a class.{first} {cure}")
    return found


def check(source: Path) -> None:
    """Raise what is wrong with `source` whatever the federation's classes turn out to be."""
    try:
        listing(source)
    except DoubtfulLabelsError as doubt:
        log.warning("Unless the federation's classes settle it, this will stop the station: %s", doubt)


def scan(source: Path, class_keys: Mapping[str, str] | None = None) -> list[Item]:
    """List the images, and name in the log what is skipped."""
    found = listing(source, class_keys)
    if doubt := scenes.loose_bands([item.files for item in found.items]):
        log.warning("%s", doubt)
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
    _warn_of_equal_numbers(sorted(first.values()))
    return {written: first[class_key(name)] for written, name in spelled.items()}


def _warn_of_equal_numbers(names: Iterable[str]) -> None:
    """1, 01 and 1.0 may be three codes, or one that a spreadsheet has rewritten. Only their owner knows."""
    first: dict[str, str] = {}
    for name in names:
        if (number := _WHOLE_NUMBER.fullmatch(name)) and (other := first.setdefault(number[1], name)) != name:
            log.warning("%r and %r are two classes. If they are one, map one to the other in data.aliases", other, name)


def matched(items: Sequence[Item], config: Config, source: object, *, others_allowed: bool = False) -> list[Item]:
    """Rename the items' classes to the federation's. With `others_allowed`, the rest are left out and named."""
    keys, examples = config.data.class_keys, {item.class_name: item.path for item in reversed(items)}
    names = {name: keys.get(class_key(name)) for name in sorted(examples, key=natural)}
    if others := [name for name, known in names.items() if known is None]:
        if not others_allowed or len(others) == len(names):
            raise _unknown_classes(source, {name: examples[name] for name in others}, config.classes)
        log.warning("Leaving out the classes of %s that are not in data.classes: %s", source, ", ".join(others))
    for alias, target in config.data.aliases.items():
        if class_key(target) not in keys and (taken := keys.get(class_key(alias))):
            log.warning("data.aliases maps %r to %r, which is no class. It is taken to mean %r", alias, target, taken)
    return [replace(item, class_name=name) for item in items if (name := names[item.class_name]) is not None]


def _unknown_classes(source: object, examples: Mapping[str, Path | None], classes: Sequence[str]) -> InputError:
    """All are named, so that one round of edits cures them."""
    named = [
        f"{name!r} (as in {path})" if place < _NAMED_IN_THE_LOG else repr(name)
        for place, (name, path) in enumerate(examples.items())
    ]
    count, them = ("the class", "it") if len(named) == 1 else (f"{len(named)} classes,", "them")
    hints = [(name, suggestion(name, classes)) for name in list(examples)[:_NAMED_IN_THE_LOG]]
    said = "".join(hint if len(named) == 1 else f"{hint[:-1]} for {name!r}?" for name, hint in hints if hint)
    return InputError(
        f"{source} has {count} {', '.join(named)}, which the federation lacks.{said} "
        f"Rename {them}, map {them} in data.aliases, or move {them} away. The classes are: {', '.join(classes)}."
    )


def held_out_side(items: Sequence[Item]) -> str | None:
    sides = {item.side for item in items}
    return next((side for side in ("test", "val") if side in sides), None)
