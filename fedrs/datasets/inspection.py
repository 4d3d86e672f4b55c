"""`fedrs inspect`: what an archive holds, before anything trains."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from fedrs.output.progress import tracked
from fedrs_common.imagery import decoding, holdout
from fedrs_common.imagery.decoding import Raster, UnreadableImageError
from fedrs_common.imagery.labels import catalogue
from fedrs_common.imagery.labels.items import Item

log = logging.getLogger(__name__)

FORMAT = 1
_VALUES_SAMPLED = 256
_SHOWN = 10


def inspect(source: Path) -> dict[str, Any]:
    found = catalogue.listing(source)
    names, skipped = catalogue.class_names(found.items, {}), list(found.skipped)
    tallies: dict[str, Counter[str]] = {key: Counter() for key in ("classes", "sizes", "bands", "types", "split")}
    twins, deep_values = defaultdict[bytes, list[Item]](list), []
    for item in tracked(found.items, "Reading"):
        path = item.path or source
        try:
            raster = decoding.decode(path)
            if raster.valid is not None and not raster.valid.any():
                raise UnreadableImageError(path, "all of it is nodata")
        except UnreadableImageError as error:
            skipped.append((path, error.reason))
            continue
        bands, height, width = raster.values.shape
        facts = (names[item.class_name], f"{width}x{height}", str(bands), raster.values.dtype.name, item.side)
        for tally, fact in zip(tallies.values(), facts, strict=True):
            tally.update([fact] if fact else [])
        twins[holdout.digest(raster.values)].append(item)
        if raster.values.dtype != np.uint8:
            deep_values.append(_sample(raster))
    _warn_of_leaks(twins.values())
    report: dict[str, Any] = {key: dict(tally.most_common()) for key, tally in tallies.items()}
    report["classes"] = dict(sorted(report["classes"].items()))
    return {
        "format": FORMAT,
        "images": tallies["classes"].total(),
        **report,
        "duplicates": [[str(item.path) for item in group] for group in twins.values() if len(group) > 1],
        "skipped": [{"path": str(path), "reason": reason} for path, reason in skipped],
        "suggested_config": tomli_w.dumps({"data": _suggestion(source, report, deep_values)}),
    }


def _warn_of_leaks(twins: Iterable[list[Item]]) -> None:
    for group in twins:
        sides = {item.side for item in group}
        if "train" in sides and len(sides) > 1:
            paths = " = ".join(str(item.path) for item in group)
            log.warning("One image is on both sides of the ready-made split, which flatters the scores: %s", paths)


def _sample(raster: Raster) -> Any:
    values = raster.values.ravel() if raster.valid is None else raster.values[raster.valid]
    return values[:: max(1, values.size // _VALUES_SAMPLED) | 1].astype(np.float64)


def _suggestion(source: Path, report: Mapping[str, Any], deep_values: list[Any]) -> dict[str, Any]:
    data: dict[str, Any] = {"path": str(source.resolve()), "classes": list(report["classes"])}
    if report["sizes"]:
        side = min(map(int, next(iter(report["sizes"])).split("x")))
        data["image_size"] = min(224, max(16, side // 16 * 16))
    counts = sorted(map(int, report["bands"]))
    if not set(counts) <= {1, 3}:
        data |= {"band_count": counts[0]} if len(counts) == 1 else {"bands": list(range(1, counts[0] + 1))}
    elif counts == [1] and deep_values:
        data["band_count"] = 1
    if deep_values:
        low, high = np.quantile(np.concatenate(deep_values), [0.001, 0.999])
        data["scale"] = [-_rounded_up(-low) if low < 0 else 0, _rounded_up(high) if high > 0 else 0 if low < 0 else 1]
    return data


def _rounded_up(value: float) -> float:
    """To one significant figure."""
    unit = 10 ** math.floor(math.log10(value))
    return float(f"{math.ceil(value / unit) * unit:g}")


def describe(report: Mapping[str, Any]) -> Iterator[str]:
    yield f"{report['images']} images in {len(report['classes'])} classes"
    yield from (f"  {count:>7}  {name}" for name, count in report["classes"].items())
    for key in ("sizes", "bands", "types", "split"):
        if entries := [f"{value} ({count})" for value, count in report[key].items()]:
            more = f", and {len(entries) - _SHOWN} more" if len(entries) > _SHOWN else ""
            yield f"{key.title()}: {', '.join(entries[:_SHOWN])}{more}"
    lists = {
        "Groups of identical images": [" = ".join(paths) for paths in report["duplicates"]],
        "Skipped": [f"{entry['path']}: {entry['reason']}" for entry in report["skipped"]],
    }
    for title, lines in lists.items():
        yield f"{title}: {len(lines)}{' (--json lists all)' if len(lines) > _SHOWN else ''}"
        yield from (f"  {line}" for line in lines[:_SHOWN])
    yield from ["", "Suggested config:", *report["suggested_config"].splitlines()]
