"""The published dataset's Parquet form, unpacked once into the user's cache as folders."""

import logging
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs.unix import Unix

from fedrs_common import nesting, owner_only, storage
from fedrs_common.dataset import parquet_pages
from fedrs_common.errors import InputError
from fedrs_common.limits import MIB

log = logging.getLogger(__name__)

FORMAT = 1
_FIVE = "RS5-"
# Images are mostly compressed already, and those that are not seldom shrink to less than a third.
_ALWAYS_ALLOWED, _MOST_GROWTH = 256 * MIB, 20
_FEWEST_BYTES_A_ROW = 1024
"""An empty row takes time too, and an empty file a block of the disk."""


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
    with owner_only.folder(cache), FileLock(target.with_suffix(".lock")):
        if not target.exists():
            log.info("Unpacking %s of %s into %s", split, root, target)
            draft = target.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            try:
                _extract(files[0], [_places(maps.pop(split), draft / split)])
                _extract(files[1], [_places(file, draft / folder) for folder, file in maps.items()])
                draft.rename(target)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return target


def _places(file: Path, folder: Path) -> Iterator[tuple[str, Path]]:
    """Yield each file name in a map, with the class folder that it goes to."""
    try:
        content = nesting.read_json(file)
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
    seen, allowance = dict[str, int](), _Allowance(table)
    for name, image in _rows(table):
        places = wanted.get(name, [])
        allowance.spend(len(name) + max(len(image or b""), _FEWEST_BYTES_A_ROW) * max(len(places), 1))
        if not places:
            continue
        if image is None:
            raise InputError(f"{table} has no image for {name!r}, which its maps name. Download it again.")
        if seen.setdefault(name, hash(image)) != hash(image):
            raise InputError(f"{table} holds two different images named {name!r}, so its maps are ambiguous.")
        for place in places:
            place.mkdir(parents=True, exist_ok=True)
            (place / _part(name)).write_bytes(image)
    if absent := wanted.keys() - seen.keys():
        raise InputError(f"{table} lacks {len(absent)} images of its maps, such as {min(absent)!r}. Download it again.")


class _Allowance:
    """The bytes that a table may still unpack to."""

    def __init__(self, table: Path) -> None:
        self._table = table
        self._left = max(_ALWAYS_ALLOWED, _MOST_GROWTH * table.stat().st_size)

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise InputError(
                f"{self._table} unpacks past the limit of {_ALWAYS_ALLOWED // MIB} MiB or {_MOST_GROWTH} times its "
                "size, whichever is more. Download it again, or save its images as folders."
            )


def _rows(table: Path) -> Iterator[tuple[str, bytes | None]]:
    """Yield each name and image. An image is bytes, or `{bytes, path}`, whose path is never opened."""
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(table, pre_buffer=False, buffer_size=MIB) as file:
            columns = _columns(file.schema)
            _require_small_pages(table, file.metadata, list(columns.values()))
            # One at a time, since a dictionary lets any number of rows repeat a large image at no cost in the file.
            for batch in file.iter_batches(1, columns=list(columns), use_threads=False):
                (row,) = batch.to_pylist()
                image = row["image_data"]
                yield row["filename"] or "", image["bytes"] if isinstance(image, dict) else image
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{table} is not a table of filename and image_data ({error}). Download it again.") from error


def _columns(schema: Any) -> dict[str, int]:
    """Return the path and the place of the column of names, and of that of images."""
    kinds = {"filename": "STRING", "image_data": "NONE", "image_data.bytes": "NONE"}
    found = [
        (column.path, place)
        for place, column in enumerate(schema)
        if (column.physical_type, column.logical_type.type) == ("BYTE_ARRAY", kinds.get(column.path))
        and not column.max_repetition_level
    ]
    if sorted(path.partition(".")[0] for path, _ in found) != ["filename", "image_data"]:
        raise ValueError("it needs one column of each, with text and with bytes")
    return dict(found)


def _require_small_pages(table: Path, metadata: Any, columns: list[int]) -> None:
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    _Allowance(table).spend(_FEWEST_BYTES_A_ROW * sum(group.num_rows for group in groups))
    allowance = _Allowance(table)
    with table.open("rb") as file:
        for chunk in (group.column(place) for group in groups for place in columns):
            for size in parquet_pages.unpacked_sizes(file, chunk):
                allowance.spend(size)
