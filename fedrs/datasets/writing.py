"""A partition on disk: station folders, test sets, a description and a picture."""

import os
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedrs.datasets import pictures
from fedrs.datasets.dealing import Dataset, SourceImages
from fedrs.output.progress import tracked
from fedrs_common import storage
from fedrs_common.errors import InputError
from fedrs_common.imagery.labels.items import nfc
from fedrs_common.imagery.rasters import formats
from fedrs_common.names import natural

FORMAT = 1


def write(folder: Path, dataset: Dataset, classes: Sequence[str], settings: Mapping[str, Any]) -> None:
    places = [
        (folder / split / f"client_{number}", station)
        for split, stations in dataset.splits.items()
        for number, station in enumerate(stations)
    ]
    places += [(folder / name, holding) for name, holdings in dataset.test_sets.items() for holding in holdings]
    for place, holding in tracked(places, "Writing"):
        _fill(place, holding)
    described = {
        key: {name: [_described(holding) for holding in holdings] for name, holdings in groups.items()}
        for key, groups in (("splits", dataset.splits), ("test_sets", dataset.test_sets))
    }
    storage.write_json(folder / "partition.json", FORMAT, {**settings, "classes": classes, **described})
    pictures.stations(described["splits"], classes, folder / "partition.png")


def _described(holding: SourceImages) -> dict[str, Any]:
    counts = Counter(item.class_name for item in holding.items)
    return {"source": holding.source, "classes": {name: counts[name] for name in sorted(counts, key=natural)}}


def _fill(place: Path, holding: SourceImages) -> None:
    """A file's name begins with its source, which is how a run scores by source. A hard link takes no room."""
    for item in holding.items:
        folder = place / item.class_name.replace("/", "_").lstrip(".")
        folder.mkdir(parents=True, exist_ok=True)
        if item.files[0].suffix.lower() == ".vrt":
            raise InputError(f"{item.path} cannot be moved away from its sources. Convert it with gdal_translate.")
        names = [(*Path(item.name).parts[-2:-1], nfc(path.name)) for path in item.files]
        if len(set(names)) < len(names):  # Each band has a folder.
            names = [(f"{path.stem}_{path.parent.name}{path.suffix}",) for path in item.files]
        targets = [folder / "_".join([holding.source, *name]) for name in names]
        if targets[0].exists():  # Subfolders of one class may repeat a name.
            targets = [path.with_stem(f"{path.stem}_{storage.fingerprint(item.name)[:8]}") for path in targets]
        for origin, target in zip(item.files, targets, strict=True):
            _link(origin, target)
            for sidecar in formats.sidecars(origin):
                _link(sidecar, target.with_name(target.stem + sidecar.name.removeprefix(formats.located(origin).stem)))


def _link(origin: Path, target: Path) -> None:
    try:
        os.link(origin.resolve(), target)
    except OSError:
        shutil.copy2(origin, target)
