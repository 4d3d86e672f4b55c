"""`fedrs inspect`: what an archive holds, before anything trains."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from fedrs.datasets import label_picture, sample_tables
from fedrs.datasets.recognition import MODEL_OF_PIXELS, Archive, as_toml, encoding_key, recognised
from fedrs.output.progress import tracked
from fedrs_common.config.sections import Stations, periods_in_a_year
from fedrs_common.dataset.survey import Survey
from fedrs_common.errors import InputError
from fedrs_common.imagery import decoding, holdout
from fedrs_common.imagery.labels import catalogue, sample_table
from fedrs_common.imagery.labels.items import Item, Listing, Side
from fedrs_common.imagery.rasters import scenes
from fedrs_common.imagery.rasters.opening import opened
from fedrs_common.imagery.rasters.orientation import Orientation
from fedrs_common.imagery.rasters.raster import Alpha, Raster, UnreadableImageError
from fedrs_common.imagery.rasters.scenes import Files
from fedrs_common.imagery.series import grouping
from fedrs_common.names import natural
from fedrs_common.text_files import UTF_8

log = logging.getLogger(__name__)

FORMAT = 1
_PLACES_LOOKED_AT = 100
_SHOWN = 10
_SIDE_DRAWN = 256


def inspect(
    source: Path,
    labels: Path | None = None,
    label_field: str | None = None,
    picture: Path | None = None,
    encoding: str = UTF_8,
) -> dict[str, Any]:
    """Samples are drawn in `picture` unless each image has one class, or none."""
    try:
        archive = recognised(source, labels, label_field, encoding)
    except InputError:
        if labels or not (tables := sample_table.found_in(source, encoding)):
            raise
        of_images: dict[str, Any] = {
            "sizes": {},
            "bands": {},
            "types": {},
            "footprint": None,
            "duplicates": [],
            "skipped": [],
        }
        return {"format": FORMAT, **of_images, **sample_tables.report(source, tables, label_field, encoding)}
    found = _scenes_of(archive)
    names, skipped = catalogue.class_names(found.items, {}), list(found.skipped)
    tallies: dict[str, Counter[str]] = {key: Counter() for key in ("classes", "sizes", "bands", "types", "split")}
    twins, survey = defaultdict[bytes, list[Item]](list), Survey(len(found.items))
    blank: list[tuple[Item, tuple[str | None, ...]]] = []

    def count(facts: Iterable[str | None]) -> None:
        for tally, fact in zip(tallies.values(), facts, strict=True):
            tally.update([fact] if fact else [])

    for item in tracked(found.items, "Reading"):
        try:
            raster, size = _read(item.files, whole_only=bool(item.class_name))
            if all(scene.valid is not None and not scene.valid.any() for scene in raster.scenes):
                raise UnreadableImageError(item.files[0], "all of it is nodata")
        except UnreadableImageError as error:
            skipped.append((item.files[0], error.reason))
            continue
        name, kind = names[item.class_name], raster.values.dtype.name
        masks = raster.values[[band.alpha in (Alpha.MASK, Alpha.EITHER) for band in raster.bands]]
        if len(masks) and not masks.any():
            blank.append((item, (name, size, str(len(raster.bands)), kind, item.side)))
            continue
        count((name, size, str(len(raster.content)), kind, item.side))
        twins[holdout.digest(raster.content_of_all_dates)].append(item)
        survey.add(raster, item.files[0])
    for item, facts in blank:  # Only the other images tell a lake's near infrared from a clear mask.
        if survey.alpha_is_a_band:
            count(facts)
        else:
            skipped.append((item.files[0], "all of it is transparent"))
    _warn_of_leaks(twins.values())
    report: dict[str, Any] = {key: dict(tally.most_common()) for key, tally in tallies.items()}
    report["classes"] = {name: tallies["classes"][name] for name in sorted(tallies["classes"], key=natural)}
    footprint = scenes.footprint([item.files for item in found.items])
    dates = _findings_on_dates(found.items, archive.keys.get("period_days"))
    return {
        "format": FORMAT,
        "images": tallies["sizes"].total(),
        **report,
        "footprint": footprint and footprint._asdict(),
        "findings": [
            *found.findings,
            *_findings_on_bands(survey, archive),
            *_findings_on_the_ground(found.items),
            *dates,
        ],
        "duplicates": [[str(item.path) for item in group] for group in twins.values() if len(group) > 1],
        "skipped": [{"path": str(path), "reason": reason} for path, reason in skipped],
        "suggested_config": as_toml(_suggestion(source, report) | encoding_key(encoding), survey.suggestion()),
        **(_of_labels(archive, survey, picture) if archive.keys else {}),
    }


def _scenes_of(archive: Archive) -> Listing:
    """Whatever a scene is cut into, its pixels are looked at once, and with no class."""
    if not archive.keys:
        return archive.listing
    sides = defaultdict[Files, set[Side | None]](set)
    for item in archive.listing.items:
        sides[item.files].add(None if item.chip else item.side)
    items = [Item("", files[0].name, files[0], side=own.pop(), later_bands=files[1:]) for files, own in sides.items()]
    return replace(archive.listing, items=items)


def _of_labels(archive: Archive, survey: Survey, picture: Path | None) -> dict[str, Any]:
    """The part of the report that differs for tags and chips."""
    items, pixels, keys = archive.listing.items, Counter[str](), dict(archive.keys)
    names, legend = catalogue.class_names(items, {}), keys.pop("legend", {})
    counts = Counter(name for item in items for name in {names[own] for own in item.class_names})
    classes = [*(name for name in legend if name in counts), *sorted(counts.keys() - legend.keys(), key=natural)]
    for name, count in archive.listing.pixels.items():
        pixels[names.get(name, name)] += count
    is_cut, reading = "chip_size" in keys, survey.suggestion()
    needed = {key: value for key, value in reading.items() if not (archive.suits_pixels and key == "rgb_bands")}
    text = as_toml(keys if is_cut else {**keys, "classes": classes}, needed)
    text += f"\n{tomli_w.dumps({'data': {'legend': legend}})}" if legend else ""
    if (trained := sum(item.side == "train" for item in items)) < Stations().count and is_cut:
        text += f"\n[stations]\ncount = {max(1, trained // 2)}\n"
    text += MODEL_OF_PIXELS * archive.suits_pixels
    if picture:
        whole_year = {"period_days": 365} if "period_days" in keys else {}
        config = archive.config(**reading, **whole_year, image_size=_SIDE_DRAWN).changed("data", classes=classes)
        try:
            label_picture.draw(catalogue.renamed(items, config.data.class_keys), config, picture)
        except (InputError, OSError) as error:
            log.warning("The samples cannot be drawn in %s: %s", picture, error)
            picture = None
    report = {"task": keys["task"], "classes": {name: counts[name] for name in classes}, "pixels": dict(pixels)}
    if is_cut:
        report |= {"chips": len(items), "split": dict(Counter(item.side for item in items).most_common())}
    return {**report, "picture": picture and str(picture), "suggested_config": text}


def _read(files: Files, *, whole_only: bool) -> tuple[Raster, str]:
    """Return a raster and its size. A scene too large to train on gives pieces from all over it."""
    try:
        raster = decoding.decode(*files)
    except decoding.TooLargeError:
        if whole_only:
            raise
        with opened(*files) as scene:
            scene.require_small_blocks()
            return _one_below_another([scene.read(box) for box in scene.samples()]), f"{scene.width}x{scene.height}"
    return raster, f"{raster.values.shape[2]}x{raster.values.shape[1]}"


def _one_below_another(pieces: Sequence[Raster]) -> Raster:
    if dates := list(enumerate(pieces[0].dates)):
        return Raster.of_series([(day, _one_below_another([p.scenes[at] for p in pieces])) for at, (day, _) in dates])
    masks = [piece.valid for piece in pieces if piece.valid is not None]
    valid = np.concatenate(masks, axis=1) if masks else None
    return pieces[0]._replace(values=np.concatenate([piece.values for piece in pieces], axis=1), valid=valid)


def _findings_on_dates(items: Sequence[Item], period_days: int | None) -> Iterator[str]:
    if period_days:
        yield (
            f"Scenes of one ground have many dates. data.period_days reads them as a series, on a calendar of "
            f"{periods_in_a_year(period_days)} periods a year"
        )
    elif (count := grouping.most_dates([item.files for item in items[:_PLACES_LOOKED_AT]])) > 1:
        yield (
            f"Some ground has {count} dates, each of which is a scene of its own. To read them as one series, set "
            f"data.period_days, such as {grouping.suggested_period(count) or 183}"
        )


def _findings_on_bands(survey: Survey, archive: Archive) -> Iterator[str]:
    yield from (finding for finding in survey.findings() if not (archive.suits_pixels and "rgb_bands" in finding))
    if archive.suits_pixels:
        yield "At this resolution a pixel's spectrum tells more than shapes do, so the model pixels is suggested"


def _findings_on_the_ground(items: Sequence[Item]) -> Iterator[str]:
    turned, sides = [], []
    for item in [*items[:_PLACES_LOOKED_AT], *items[:: max(1, len(items) // _PLACES_LOOKED_AT)]]:
        with suppress(UnreadableImageError), opened(*item.files) as scene:
            turned += [scene.path] if scene.place.orientation not in (None, Orientation()) else []
            sides += [scene.pixel_m * (scene.width * scene.height) ** 0.5] if scene.pixel_m else []
    if turned:
        yield f"Some images, such as {turned[0]}, are not stored with north up. They are turned when read"
    if sides and max(sides) > 1.5 * min(sides):
        yield f"The images cover from {min(sides):.4g} to {max(sides):.4g} m a side, and all are resized to one square"
    if doubt := scenes.loose_bands([item.files for item in items]):
        yield doubt


def _warn_of_leaks(twins: Iterable[list[Item]]) -> None:
    for group in twins:
        sides = {item.side for item in group}
        if "train" in sides and len(sides) > 1:
            paths = " = ".join(str(item.path) for item in group)
            log.warning("One image is on both sides of the ready-made split, which flatters the scores: %s", paths)


def _suggestion(source: Path, report: Mapping[str, Any]) -> dict[str, Any]:
    if not report["classes"]:
        return {}
    return {"path": str(source.resolve()), "classes": list(report["classes"])}


def describe(report: Mapping[str, Any]) -> Iterator[str]:
    cut = f", cut into {report['chips']} chips," if "chips" in report else ""
    unit = f"rows of {len(report['columns'])} values" if "columns" in report else "images"
    yield f"{report['images']} {unit}{cut} in {len(report['classes'])} classes"
    pixels = report.get("pixels", {})
    for name, count in report["classes"].items():
        share = f" chips {pixels[name]:>13,} pixels {pixels[name] / sum(pixels.values()):>6.1%}" if pixels else ""
        yield f"  {count:>7}{share}  {name}"
    for key in ("sizes", "bands", "types", "split"):
        if entries := [f"{value} ({count})" for value, count in report[key].items()]:
            more = f", and {len(entries) - _SHOWN} more" if len(entries) > _SHOWN else ""
            yield f"{key.title()}: {', '.join(entries[:_SHOWN])}{more}"
    if footprint := report["footprint"]:
        yield f"On the ground: pixels of {footprint['pixel_m']:.3g} m, images of {footprint['scene_m']:.4g} m a side"
    yield from (f"Found: {finding}." for finding in report["findings"])
    lists = {
        "Groups of identical images": [" = ".join(paths) for paths in report["duplicates"]],
        "Skipped": [f"{entry['path']}: {entry['reason']}" for entry in report["skipped"]],
    }
    for title, lines in () if "columns" in report else lists.items():
        yield f"{title}: {len(lines)}{' (--json lists all)' if len(lines) > _SHOWN else ''}"
        yield from (f"  {line}" for line in lines[:_SHOWN])
    if report.get("picture"):
        yield f"Samples with their labels: {report['picture']}"
    yield from ["", "Suggested config:", *report["suggested_config"].splitlines()]
    if report["classes"] and MODEL_OF_PIXELS not in report["suggested_config"]:
        yield "# With no [model] and no [training], a head is solved on a pretrained encoder."
