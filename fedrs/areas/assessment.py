"""`fedrs assess`: the estimates from a map and its points, or from the counts of several territories."""

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from fedrs.areas import class_map, estimates, legends, reports
from fedrs.areas.tallies import Tally, tallied
from fedrs_common import outputs, storage
from fedrs_common.errors import InputError
from fedrs_common.names import class_key
from fedrs_common.text_files import UTF_8

FORMAT = 1
_FEWEST_POINTS_IN_A_MARGIN = 2
"""An interval is rough if this many of the points that stand for the most ground would carry the estimate out of it."""

File = str | os.PathLike[str]


class _Shared(BaseModel):
    maps: list[Tally] = Field(min_length=1)


def assess(
    *files: File, out: File | Sequence[File] = (), extra_classes: Sequence[str] = (), encoding: str = UTF_8
) -> dict[str, Any]:
    """Estimate a map's accuracy and its classes' true areas, and return what `fedrs assess --json` prints.

    `files` are a map and its points, or the JSON files of territories that do not overlap. `out` names one or several
    .html, .json or .csv files to write. `extra_classes` are true classes that the map lacks.
    """
    paths = list(map(Path, files))
    targets = [Path(out)] if isinstance(out, str | os.PathLike) else list(map(Path, out))
    for target in targets:
        outputs.require_free(target, *reports.WRITERS)
        if target.resolve() in map(Path.resolve, paths):
            raise InputError(f"{target} is one of the inputs. Choose another --out.")
    if paths and all(path.suffix.lower() == ".json" for path in paths):
        result = _result(_combined(paths))
    elif len(paths) == 2 and paths[0].suffix.lower() != ".json":
        with class_map.opened(paths[0]) as source:
            result = _result([tallied(source, paths[1], encoding, extra_classes)])
    else:
        raise InputError("Give a map and then its points, or else the .json files of earlier assessments.")
    for target in targets:
        outputs.write_text(target, reports.WRITERS[target.suffix.lower()](result))
    return result


def _combined(paths: Sequence[Path]) -> list[Tally]:
    found: dict[str, tuple[Path, Tally]] = {}
    for path in paths:
        if not path.is_file():
            raise InputError(f"{path} is no file. Give those that `fedrs assess --out FILE.json` wrote.")
        for tally in storage.read_json(path, FORMAT).parsed(_Shared).maps:
            if tally.id in found:
                raise InputError(
                    f"{found[tally.id][0]} and {path} are of the same map, whose ground would count twice. For two "
                    "samples of one map, put their points in one file."
                )
            first_path, first = next(iter(found.values()), (path, tally))
            unlike = legends.difference((first_path, first.classes), (path, tally.classes))
            if unlike and (first.legend or tally.legend or set(first.classes).isdisjoint(tally.classes)):
                raise InputError(f"The maps have different legends: {unlike}. Their areas cannot be added.")
            found[tally.id] = path, tally
    if len(paths) == 1:
        return [tally for _, tally in found.values()]
    return [tally.model_copy(update={"name": f"{tally.name} in {path}"}) for path, tally in found.values()]


def _result(tallies: Sequence[Tally]) -> dict[str, Any]:
    strata = [(stratum, stratum.name != tally.unknown) for tally in tallies for stratum in tally.strata]
    met = [stratum.name for stratum, is_ground in strata if is_ground]
    met += [name for stratum, _ in strata for name in stratum.references]
    names = list({class_key(name): name for name in met}.values())
    places = {class_key(name): place for place, name in enumerate(names)}

    counts = np.zeros((len(strata), len(names)), int)
    for row, (stratum, _) in zip(counts, strata, strict=True):
        for name, count in stratum.references.items():
            row[places[class_key(name)]] += count
    mapped = [places[class_key(one.name)] if is_ground else estimates.NO_CLASS_OF_GROUND for one, is_ground in strata]
    hectares = np.array([stratum.hectares for stratum, _ in strata])
    found = estimates.estimated(counts, np.array(mapped), hectares)

    classes: list[dict[str, Any]] = [{"name": name} for name in names]
    margin = _FEWEST_POINTS_IN_A_MARGIN * (hectares / counts.sum(axis=1)).max()
    for place, entry in enumerate(classes):
        for key in ("hectares", "users_accuracy", "producers_accuracy"):
            entry[key], entry[f"{key}_95"] = (_known(part[place]) for part in getattr(found, key))
        entry["counted_hectares"] = float(found.counted_hectares[place])
        entry["is_rough"] = bool(entry["hectares_95"] < margin)
    return {
        "format": FORMAT,
        "accuracy": float(found.accuracy.value),
        "accuracy_95": float(found.accuracy.half_width),
        "hectares": float(hectares.sum()),
        "points": int(counts.sum()),
        "is_drawn": not any(tally.doubts for tally in tallies),
        "warnings": list(_warnings(tallies, [entry["name"] for entry in classes if entry["is_rough"]])),
        "classes": classes,
        "maps": [tally.model_dump() for tally in tallies],
    }


def _known(number: float) -> float | None:
    return float(number) if math.isfinite(number) else None


def _warnings(tallies: Sequence[Tally], rough: list[str]) -> Iterator[str]:
    for tally in tallies:
        yield from (f"For {tally.name}: {doubt}" if len(tallies) > 1 else doubt for doubt in tally.doubts)
        if unlike := legends.difference((tallies[0].name, tallies[0].classes), (tally.name, tally.classes)):
            yield f"Check that a value means the same in each map: {unlike}."
    if rough:
        yield (
            f"The intervals of {legends.listed(rough)} are rough, and may be too narrow. Two points more of such a "
            "class, found where the map has another, could carry its area out of its interval. Draw more points."
        )
    if unknown := sum(one.hectares for tally in tallies for one in tally.strata if one.name == tally.unknown):
        yield (
            f"The map calls {reports.area(unknown)} ha unknown. The estimates share that ground among the true "
            "classes, and the accuracies count it as wrong."
        )
