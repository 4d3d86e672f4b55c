"""Which layer and which field of a file hold the classes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fedrs_common.errors import InputError, quoted, suggestion
from fedrs_common.imagery.labels import table_header

_LESSER_FIELDS = ("landcover", "landuse", "lulc", "crop", "croptype", "classid", "classcode", "code", "type")


def layer(path: Path, fields: Mapping[str, Sequence[str]], wanted: str | None) -> str:
    if not fields:
        raise InputError(f"{path} has no polygons or points. Give data.labels a file that has.")
    fitting = [name for name, own in fields.items() if (wanted in own if wanted else likely(own))] or list(fields)
    if len(fitting) > 1:
        raise InputError(
            f"{path} has the layers {', '.join(map(repr, fitting))}. Save the labels' as a file of its own: "
            f"ogr2ogr labels.gpkg {path.name} LAYER"
        )
    return fitting[0]


def likely(fields: Sequence[str]) -> list[str]:
    """Return the fields that are named as those of classes are."""
    named = table_header.label_columns(fields) or table_header.columns_named(fields, _LESSER_FIELDS)
    return [fields[column] for column in named]


def among(path: Path, fields: Sequence[str], wanted: str | None) -> str | None:
    """Return the field that is wanted, or else the likeliest or the only one, if there is such a one."""
    if wanted is None:
        return next(iter(likely(fields) or [field for field in fields if len(fields) == 1]), None)
    if found := [wanted] if wanted in fields else [field for field in fields if field.casefold() == wanted.casefold()]:
        return found[0]
    raise InputError(f"{path} has no field {quoted(wanted)}.{suggestion(wanted, fields)} {how_to_choose(fields)}")


def how_to_choose(fields: Sequence[str]) -> str:
    if not fields:
        return "It has no fields at all. A Shapefile needs its .dbf beside it."
    return f"Set data.label_field (for `fedrs inspect` or `evaluate`, --label-field) to one of: {', '.join(fields)}."
