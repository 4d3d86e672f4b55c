"""Which files make up each scene: one alone, one for each band, a product's, or a VRT with its sources."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

from fedrs_common.imagery.rasters import band_names, dates, formats, products, vrt
from fedrs_common.imagery.rasters.ground import Footprint
from fedrs_common.imagery.rasters.opening import OtherGroundError, opened
from fedrs_common.imagery.rasters.raster import Product, UnreadableImageError

Files: TypeAlias = tuple[Path, ...]
"""The files that hold one scene's bands, in order."""

_SCENES_MEASURED = 16


class Grouped(NamedTuple):
    scenes: list[Files]
    """Each scene's files, in the order of the paths that were given."""
    skipped: list[tuple[Path, str]]


def grouped(classes: Sequence[Sequence[Path]]) -> Grouped:
    """Files of different classes are never one scene."""
    delivered = products.among([path for of_class in classes for path in of_class])
    loose = _by_their_names([[path for path in of_class if path in delivered.others] for of_class in classes])
    places = {path: place for place, path in enumerate(path for of_class in classes for path in of_class)}
    found = sorted([*loose.scenes, *delivered.scenes], key=lambda files: places.get(files[0], 0))
    return Grouped(found, sorted([*loose.skipped, *delivered.skipped]))


def _by_their_names(classes: Sequence[Sequence[Path]]) -> Grouped:
    paths = [path for of_class in classes for path in of_class]
    skipped = dict(_read_through_vrts(paths))
    by_scene = defaultdict[tuple[Path, str, str, int], dict[Path, str]](dict)
    for label, of_class in enumerate(classes):
        for path in of_class:
            if path not in skipped and (found := band_names.in_path(path)):
                by_scene[*found.scene, label][path] = band_names.key(found.band)
    verdicts: dict[frozenset[str], bool] = {}
    scenes_in_class = Counter(label for *_, label in by_scene)
    for (_, prefix, _, label), bands in by_scene.items():
        if (kind := frozenset(bands.values())) not in verdicts:  # An archive can have millions of files.
            is_whole_class = len(classes) > 1 and scenes_in_class[label] == 1
            is_doubtful = is_whole_class or _has_other_rows(next(iter(bands)), prefix, classes[label])
            verdicts[kind] = len(kind) > 1 and _are_bands(list(bands), only_if_placed=is_doubtful)
    kinds = Counter(kind for bands in by_scene.values() if verdicts[kind := frozenset(bands.values())])
    usual = max(kinds, key=lambda kind: (kinds[kind], len(kind)), default=frozenset[str]())
    stacks: dict[Path, Files] = {}
    prefixes = defaultdict[Path, list[str]](list)
    for (folder, prefix, *_), bands in by_scene.items():
        if (kind := frozenset(bands.values())) < usual:  # Its later bands would be taken for earlier ones.
            lacking = ", ".join(sorted(usual - kind, key=band_names.order)).upper()
            skipped |= dict.fromkeys(bands, f"its scene lacks the band {lacking}, which the others have")
        elif verdicts[kind]:
            finest = {band: path for path, band in sorted(bands.items(), reverse=True)}  # _10m is before _20m.
            files = tuple(finest[band] for band in sorted(finest, key=band_names.order))
            skipped |= dict.fromkeys(bands.keys() - files, "its scene has that band in another file")
            stacks |= dict.fromkeys(files, files)
            prefixes[folder].append(prefix)
    for path in paths:
        if path not in stacks and path.name.startswith(tuple(prefixes.get(band_names.folder_of(path), ()))):
            skipped.setdefault(path, "it lies with a scene's bands, and is not named as one of them")
    scenes = dict.fromkeys(stacks.get(path, (path,)) for path in paths if path not in skipped)
    return Grouped(list(scenes), sorted(skipped.items()))


def name_of(files: Files) -> Path:
    """Return a path with no ending that stands for a scene or a series: x for x_B02.tif and x_B03.tif, or x/B02.tif."""
    names = [part.name if isinstance(part, Product) else _name_of_one(part) for part in products.split(files)]
    if len(names) == 1:
        return names[0]
    folder, stems = Path(os.path.commonpath([name.parent for name in names])), {dates.without(n.name) for n in names}
    return folder / (stems.pop().strip("_-. ") if len(stems) == 1 else f"{names[0].name}_series")


def _name_of_one(files: Files) -> Path:
    if len(files) > 1 and (found := band_names.in_path(files[0])):
        folder, *parts = found.scene
        return folder / "_".join(filter(None, (part.strip("/_-. ") for part in parts)))
    return files[0].with_suffix("")


def _read_through_vrts(paths: Sequence[Path]) -> Iterator[tuple[Path, str]]:
    readers = {source: path for path in paths if path.suffix.lower() == ".vrt" for source in vrt.sources(path)}
    for path in paths if readers else ():
        if readers.get(path.resolve(), path) != path:
            yield path, f"it is read as a part of {readers[path.resolve()].name}"


def _has_other_rows(path: Path, prefix: str, others: Sequence[Path]) -> bool:
    """Whether the letter names a row of tiles, as with tile_A1 or tile_C1 beside tile_B1."""
    rest = path.name[len(prefix) + 1 :]
    return rest[:1].isdecimal() and any(path.with_name(prefix + row + rest) in others for row in "ACac")


def _are_bands(paths: Sequence[Path], *, only_if_placed: bool) -> bool:
    """Names can mislead: tile_B1 and tile_B2 may be neighbours on a grid, or whole pictures."""
    try:
        with opened(*paths) as scene:
            return scene.band_count == len(paths) and not (only_if_placed and scene.place.transform is None)
    except OtherGroundError:
        return False
    except UnreadableImageError:
        return True  # The scene is named when it is read.


def loose_bands(scenes: Sequence[Files]) -> str | None:
    """A warning, if files that are read as scenes look like the bands of one, under names that do not say so."""
    seen: dict[object, Path] = {}
    for files in scenes[:_SCENES_MEASURED]:
        with suppress(UnreadableImageError, OSError):
            if len(files) == 1 and may_be_placed(files):
                with opened(*files) as scene:
                    ground = (files[0].parent, scene.place.transform)
                    is_placed_band = scene.band_count == 1 and scene.place.transform is not None
                if is_placed_band and (other := seen.setdefault(ground, files[0])) != files[0]:
                    return (
                        f"{other} and {files[0].name} each hold one band of the same ground, and are read as two "
                        "images. If they are one scene's bands, name them as in scene_B1.tif and scene_B2.tif, or "
                        "stack them with gdalbuildvrt -separate"
                    )
    return None


def may_be_placed(files: Files) -> bool:
    return formats.driver_of(files[0], formats.head_of(files[0])) not in formats.PICTURES or len(read_with(files)) > 1


def read_with(files: Files) -> list[Path]:
    """The files, and all others that a change to would change the scene."""
    sources = [source for path in files if path.suffix.lower() == ".vrt" for source in vrt.sources(path)]
    return [related for path in (*files, *sources) for related in (path, *formats.sidecars(path))]


def version(files: Files) -> tuple[str | int, ...]:
    """A copy can keep a file's size and time of modification, but not its inode and its time of change."""
    facts: list[str | int] = []
    for path in read_with(files):
        facts.append(str(path.absolute()))
        with suppress(OSError):
            status = path.stat()
            facts += [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
    return tuple(facts)


def footprint(scenes: Sequence[Files]) -> Footprint | None:
    """Return the ground that a scene covers, from a few of them. None unless most of those say."""
    measured = [_footprint(files) for files in scenes[:: max(1, len(scenes) // _SCENES_MEASURED)]]
    known = [one for one in measured if one is not None]
    return Footprint.typical(known) if 2 * len(known) > len(measured) else None


def _footprint(files: Files) -> Footprint | None:
    with suppress(UnreadableImageError, OSError):
        if not may_be_placed(files):
            return None
        with opened(*files) as scene:
            if pixel_m := scene.pixel_m:
                return Footprint(pixel_m, pixel_m * (scene.width * scene.height) ** 0.5)
    return None
