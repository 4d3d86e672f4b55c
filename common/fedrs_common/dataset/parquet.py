"""The published dataset's Parquet form, unpacked once into the user's cache as folders."""

import json
import logging
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs.unix import Unix

from fedrs_common import storage
from fedrs_common.errors import InputError

log = logging.getLogger(__name__)

FORMAT = 1
_FIVE = "RS5-"


def is_dataset(root: Path) -> bool:
    return (root / "train.parquet").is_file() and (root / "map").is_dir()


def unpacked(root: Path, split: str, test_sets: Mapping[str, str]) -> Path:
    """Return a folder with the stations of `split`, and the test sets that go with it."""
    variant = _FIVE if split.startswith(_FIVE) else ""
    maps = {split: root / "map" / f"map-{split.replace('NIID-', 'NIID')}.json"}
    maps |= {folder: root / "map" / f"map-{variant}{folder.removeprefix('val_')}.json" for folder in test_sets.values()}
    files = [root / "train.parquet", root / "test.parquet", *maps.values()]
    if missing := [file for file in files if not file.is_file()]:
        raise InputError(f"The dataset lacks {missing[0]}. Download it again, or choose another data.split.")
    stamps = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    cache = Unix("fedrs").user_cache_path  # It is ~/.cache on macOS too.
    target = cache / f"dataset-{storage.fingerprint(FORMAT, stamps)}"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            log.info("Unpacking %s of %s into %s", split, root, target)
            draft = target.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            _extract(files[0], [_places(maps.pop(split), draft / split)])
            _extract(files[1], [_places(file, draft / folder) for folder, file in maps.items()])
            draft.rename(target)
    return target


def _places(file: Path, folder: Path) -> Iterator[tuple[str, Path]]:
    """Yield each file name in a map, with the class folder that it goes to."""
    try:
        content = json.loads(file.read_bytes())
        owners = content["clients"].items() if "clients" in content else [(None, content)]
        for owner, held in owners:
            for label, images in held["labels"].items():
                place = (folder if owner is None else folder / _part(owner)) / _part(label)
                yield from ((image["filename"], place) for image in images)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{file} is not a map of FedRS ({error!r}). Download it again.") from error


def _part(name: str) -> str:
    """One part of a path, whatever the name holds."""
    return re.sub(r"^\.|^$|[/\\\0]", "_", name)


def _extract(table: Path, maps: list[Iterator[tuple[str, Path]]]) -> None:
    wanted = defaultdict[str, list[Path]](list)
    for name, place in (entry for places in maps for entry in places):
        wanted[name].append(place)
    seen = dict[str, int]()
    for row in _rows(table):
        name, image = row["filename"], row["image_data"]
        if seen.setdefault(name, hash(image)) != hash(image) and name in wanted:
            raise InputError(f"{table} holds two different images named {name!r}, so its maps are ambiguous.")
        for place in wanted.get(name, ()):
            place.mkdir(parents=True, exist_ok=True)
            (place / _part(name)).write_bytes(image)
    if absent := wanted.keys() - seen.keys():
        raise InputError(f"{table} lacks {len(absent)} images of its maps, such as {min(absent)!r}. Download it again.")


def _rows(table: Path) -> Iterator[dict[str, Any]]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(table) as file:
            for batch in file.iter_batches(256):
                yield from batch.select(["filename", "image_data"]).to_pylist()
    except (pyarrow.ArrowException, KeyError) as error:
        raise InputError(f"{table} is not a table of filename and image_data ({error}). Download it again.") from error
