"""What a class map calls its values: in its own tags, or else in a file that a GIS keeps beside it."""

import re
from collections.abc import Mapping
from pathlib import Path
from xml.etree.ElementTree import Element

from fedrs.areas import marks
from fedrs_common import nesting
from fedrs_common.errors import InputError, quoted
from fedrs_common.names import class_key

_TAG = re.compile(r"CLASS_(-?\d+)")
_VALUE_COLUMN, _NAME_COLUMN = "5", "2"  # GDAL's codes for the uses of an attribute table's columns.


def names_of_values(path: Path, tags: Mapping[str, str]) -> dict[int, str]:
    """Return nothing for a map that has only numbers."""
    tagged = {found[1]: name for key, name in tags.items() if (found := _TAG.fullmatch(key))}
    named = _usable(tagged) or _in_attributes(Path(f"{path}.aux.xml")) or _in_style(path.with_suffix(".qml"))
    # QGIS labels each value with itself until someone names it.
    return {} if all(name == str(value) for value, name in named.items()) and not tagged else named


def _usable(names: Mapping[str, str]) -> dict[int, str]:
    return {int(value): name.strip() for value, name in names.items() if name.strip() and re.fullmatch(r"-?\d+", value)}


def _in_attributes(path: Path) -> dict[int, str]:
    band = _parsed(path).find("PAMRasterBand[@band='1']")
    if band is None:
        return {}
    categories = {str(value): entry.text or "" for value, entry in enumerate(band.iterfind("CategoryNames/Category"))}
    uses = [column.findtext("Usage") for column in band.iterfind("*/FieldDefn")]
    rows = [dict(zip(uses, (cell.text or "" for cell in row), strict=False)) for row in band.iterfind("*/Row")]
    return _usable({row.get(_VALUE_COLUMN, ""): row.get(_NAME_COLUMN, "") for row in rows}) or _usable(categories)


def _in_style(path: Path) -> dict[int, str]:
    return _usable({entry.get("value", ""): entry.get("label", "") for entry in _parsed(path).iter("paletteEntry")})


def _parsed(path: Path) -> Element:
    try:
        return nesting.read_xml(path) if path.is_file() else Element("none")
    except ValueError as error:
        raise InputError(f"{path} cannot be read for the classes' names: {error}. Mend or remove it.") from None


def listed(names: list[str]) -> str:
    """Return the first few of some names, for a message."""
    return marks.some([quoted(name) for name in names])


def difference(one: tuple[object, list[str]], other: tuple[object, list[str]]) -> str:
    """Say which classes only one of two sources has. Each is given with its classes."""
    parts = []
    for (source, own), (_, others) in ((one, other), (other, one)):
        keys = set(map(class_key, others))
        if only := [name for name in own if class_key(name) not in keys]:
            parts.append(f"only {source} has {listed(only)}")
    return ", and ".join(parts)
