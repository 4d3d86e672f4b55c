"""Which scenes a folder, a table or one raster holds, and which labels go with each."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fedrs_common.config.sections import Data
from fedrs_common.errors import InputError
from fedrs_common.imagery.clouds import Clouds
from fedrs_common.imagery.labels import folders, label_table, masks, roles, unnamed_masks
from fedrs_common.imagery.labels.chips import vector_files
from fedrs_common.imagery.labels.chips.base import Labels
from fedrs_common.imagery.labels.chips.label_rasters import LabelRaster
from fedrs_common.imagery.labels.chips.legend import Legend
from fedrs_common.imagery.labels.chips.scene import Scene, described
from fedrs_common.imagery.labels.class_folders import Skipped
from fedrs_common.imagery.labels.items import Side, nfc
from fedrs_common.imagery.labels.table_paths import AmbiguousPathError, Finder
from fedrs_common.imagery.rasters import products, scenes
from fedrs_common.imagery.rasters.raster import UnreadableImageError
from fedrs_common.imagery.rasters.scenes import Files
from fedrs_common.imagery.series import grouping

EXPECTED = "It needs images/ and masks/ with matching names, or data.labels (on a station, --labels) over its scenes."


class Source(NamedTuple):
    name: str
    scene: Scene
    labels: Labels
    side: Side | None
    """The source's side in a ready-made split."""


def layer(path: Path, data: Data) -> Labels:
    """What `data.labels` names."""
    if not path.is_file():
        problem = f"{path} is a folder" if path.exists() else f"No such file: {path}"
        raise InputError(f"{problem}. data.labels is one file of polygons or points, or one label raster.")
    if vector_files.is_vector_file(path):
        return vector_files.read(path, data)
    if not folders.is_image(path):
        raise InputError(
            f"{path} cannot be data.labels. Save a raster as a GeoTIFF and a spreadsheet as a CSV, or convert shapes: "
            f"ogr2ogr labels.gpkg {path.name}"
        )
    return LabelRaster(described(path), Legend.of(data.legend))


def has_masks(source: Path) -> bool:
    images = _images(source) if source.is_dir() else {}
    return any(pair.image for pair in masks.pairs(images)) or bool(unnamed_masks.pairs(images))


def under(labels: Labels, source: Path, skipped: Skipped) -> list[Source]:
    """The scenes of `source`, which may hold the file of labels too."""
    if source.is_file() and not (folders.is_image(source) or products.is_metadata(source)):
        raise InputError(f"With data.labels, {source} must be a raster or a folder of them.")
    images = {source.name: source} if source.is_file() else _images(source)
    names = {path: name for name, path in images.items() if path.resolve() != labels.path.resolve()}
    grouped, found = scenes.grouped([[*names, *products.metadata_in(source)]]), []
    skipped += grouped.skipped
    for files in grouped.scenes:
        try:
            name = names.get(files[0], source.name)
            found.append(Source(name, described(*files), labels, _side(name)))
        except UnreadableImageError as error:
            skipped.append((files[0], error.reason))
    if any(one.scene.band_count > 1 for one in found):
        reason = "it has one band, as labels do, and other scenes have several"
        skipped += [(one.scene.path, reason) for one in found if one.scene.band_count == 1]
        found = [one for one in found if one.scene.band_count > 1]
    return _with_a_whole_split(source, found)


def with_masks(source: Path, data: Data, skipped: Skipped) -> list[Source]:
    if source.is_file() and folders.is_image(source):
        raise InputError(f"{source} is one raster. Name its polygons or label raster in data.labels, or with --labels.")
    is_table = source.is_file() and source.suffix.lower() in label_table.SUFFIXES
    pairs = _in_table(source, data.encoding, skipped) if is_table else _in_folder(source, data, skipped)
    legend, found = Legend.of(data.legend), []
    for name, files, mask, side in pairs:
        try:
            found.append(Source(name, described(*files), LabelRaster(described(mask), legend), side))
        except UnreadableImageError as error:
            skipped.append((files[0], str(error)))
    return _with_a_whole_split(source, found)


def as_read(listed: list[Source], data: Data, skipped: Skipped) -> list[Source]:
    """Return the sources with their clouds, and with `data.period_days` one for all dates that share their labels."""
    if data.period_days:
        first = {source.scene.path: source for source in listed}
        found = [source.scene.files for source in listed]
        series = grouping.grouped(found, data.period_days, lambda files: (first[files[0]].labels, first[files[0]].side))
        skipped += series.skipped
        listed = [first[files[0]]._replace(scene=described(*files)) for files in series.scenes]
    clouds = Clouds.of(data.cloud_band, data.cloud_values)
    return [source._replace(scene=source.scene._replace(clouds=clouds)) for source in listed]


def _images(root: Path) -> dict[str, Path]:
    folders.subfolders(root)
    return {
        nfc(path.relative_to(root).as_posix()): path for path in folders.files_under(root) if folders.is_image(path)
    }


def _side(name: str) -> Side | None:
    return next(filter(None, map(roles.side, name.split("/")[:-1])), None)


def _in_table(table: Path, encoding: str, skipped: Skipped) -> Iterator[tuple[str, Files, Path, Side | None]]:
    found = label_table.read(table, encoding)
    skipped += found.skipped
    candidates = Finder(table.parent, of_masks=True).matches(entry.labels[0] for entry in found.entries if entry.labels)
    for entry in sorted(found.entries, key=lambda entry: entry.written):
        own = [file for file in candidates.get("".join(entry.labels[:1]), ()) if file != entry.file]
        if len(own) > 1:
            doubt = AmbiguousPathError(entry.labels[0], f"may be {' or '.join(sorted(own)[:3])}")
            raise InputError(f"{table}, line {entry.line}: {doubt}")
        if entry.file is None or not own:
            problem = "it does not exist" if entry.file is None else "gives it no mask that exists"
            skipped.append((table.parent / entry.written, f"line {entry.line} of {table.name} names it, and {problem}"))
        else:
            yield nfc(entry.file), (table.parent / entry.file,), table.parent / own[0], entry.side


def _in_folder(root: Path, data: Data, skipped: Skipped) -> Iterator[tuple[str, Files, Path, Side | None]]:
    paths, class_keys = _images(root), data.class_keys
    named = masks.pairs(paths, class_keys)
    unnamed = [] if any(pair.image for pair in named) else unnamed_masks.pairs(paths)
    of_masks = {pair.mask for pair in named + unnamed}
    grouped = scenes.grouped([[path for name, path in paths.items() if name not in of_masks]])
    skipped += grouped.skipped
    if data.period_days:
        grouped = grouping.grouped(grouped.scenes, data.period_days, lambda files: _side(_scene_name(root, files)))
        skipped += grouped.skipped
    images = {_scene_name(root, files): files for files in grouped.scenes}
    paired = _one_each(masks.pairs([*images, *sorted(of_masks)], class_keys), images)
    paired |= _by_scene(root, unnamed, paths, images)
    unused = sorted(of_masks - set(paired.values()))
    skipped += [(paths[mask], "it is a mask, and no image without one has its name") for mask in unused]
    for name, files in images.items():
        if name in paired:
            yield name, files, paths[paired[name]], _side(name)
        else:
            skipped.append((files[0], "no mask has its name"))


def _scene_name(root: Path, files: Files) -> str:
    """The mask of x_B02.tif and x_B03.tif, or of x/B02.tif and x/B03.tif, is called x."""
    return nfc(scenes.name_of(files).relative_to(root).as_posix() + files[0].suffix)


def _by_scene(
    root: Path, pairs: Collection[masks.Pair], paths: Mapping[str, Path], images: Mapping[str, Files]
) -> dict[str, str]:
    """Return the mask of each scene, where masks were paired with files, which may be the bands of one."""
    of_file = {path: name for name, files in images.items() for path in files}
    paired, taken = dict[str, str](), dict[str, str]()
    for image, mask in pairs:
        if not (scene := of_file.get(paths[str(image)])):
            continue
        if paired.setdefault(scene, mask) != mask or taken.setdefault(mask, scene) != scene:
            doubt = (
                f"both {paired[scene]} and {mask} look like the mask of {scene}"
                if paired[scene] != mask
                else f"{mask} looks like the mask of both {taken[mask]} and {scene}"
            )
            raise InputError(
                f"In {root}, {doubt}. Give data.path a CSV with the columns image and mask, or move one folder away."
            )
    return paired


def _one_each(pairs: Collection[masks.Pair], images: Mapping[str, Files]) -> dict[str, str]:
    """Names are matched loosely, so a_1 and a-1 are told apart by their very stems."""
    by_stem = {PurePosixPath(name).with_suffix(""): name for name in images}
    paired: dict[str, str] = {}
    for image, mask in pairs:
        if image is not None:
            exact = by_stem.get(PurePosixPath(image).parent / PurePosixPath(mask).stem)
            if exact or image not in paired:
                paired[exact or image] = mask
    return paired


def _with_a_whole_split(source: Path, found: list[Source]) -> list[Source]:
    sides = Counter(one.side for one in found)
    if not sides.keys() & {"test", "val"}:  # With no labels on the other side, something must still be held out.
        return [one._replace(side=None) for one in found]
    if None in sides:
        stray = next(one.name for one in found if one.side is None)
        raise InputError(f"{source} has a ready split, and {stray} is on neither side of it. Move it in or away.")
    # Other stations may have a test side, beside which a validation side would not be used.
    return [one._replace(side="test") if one.side == "val" and "test" not in sides else one for one in found]
