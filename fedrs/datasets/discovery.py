"""Finding the sources of FedRS on a user's disk, and listing their images under its classes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fedrs_common.dataset import sources
from fedrs_common.dataset.sources import SOURCES, Source
from fedrs_common.errors import InputError, suggestion
from fedrs_common.imagery.labels import catalogue, folders
from fedrs_common.imagery.labels.items import Item
from fedrs_common.names import class_key, natural

_NAMES = [source.name for source in SOURCES]


def find(places: Sequence[Path], assigned: Sequence[str]) -> dict[str, Path]:
    """A place is a source, or a folder of sources. `assigned` holds NAME=FOLDER for those with unusual names."""
    found: dict[str, Path] = {}
    for name, _, path in (text.partition("=") for text in assigned):
        if (source := sources.named(name)) is None or not path:
            raise InputError(f"--source takes NAME=FOLDER.{suggestion(name, _NAMES)} Names: {', '.join(_NAMES)}.")
        found[source.name] = Path(path).expanduser()
    settled = set(found)
    for place in places:
        inside = [place] if sources.named(place.resolve().name) else folders.subfolders(place)
        matches = [(s.name, folder) for folder in inside if (s := sources.named(folder.name or folder.resolve().name))]
        if not matches:
            raise InputError(
                f"{place} neither is nor holds a source of FedRS: {', '.join(_NAMES)}. Name one with "
                "--source NAME=FOLDER, or split a single folder with --scheme iid, dirichlet, ds1, ds2 or ds3."
            )
        for name, folder in matches:
            if name not in settled and found.setdefault(name, folder).resolve() != folder.resolve():
                raise InputError(
                    f"Both {found[name]} and {folder} look like {name}. Choose with --source {name}=FOLDER."
                )
    return found


def labelled(source: Source, folder: Path, *, skip_unexpected: bool) -> list[list[Item]]:
    """Return the images of each class folder that FedRS uses, renamed to its class."""
    label_map, groups = source.label_map, dict[str, list[Item]]()
    for item in catalogue.scan(folder, {key: key for key in label_map}):
        groups.setdefault(item.class_name, []).append(item)
    if (unexpected := [name for name in groups if class_key(name) not in label_map]) and not skip_unexpected:
        raise InputError(
            f"{folder} has class folders that {source.name} is not known to have: "
            f"{', '.join(sorted(unexpected, key=natural))}. Rename them, "
            f"name the right folder with --source {source.name}=FOLDER, or leave them out with --skip-unexpected."
        )
    return [
        [replace(item, class_name=label, side=None) for item in items]
        for name, items in sorted(groups.items(), key=lambda group: class_key(group[0]))
        if (label := label_map.get(class_key(name)))
    ]
