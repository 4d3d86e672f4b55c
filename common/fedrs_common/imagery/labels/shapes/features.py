"""What every reader of shapes returns."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from fedrs_common.imagery.labels.items import nfc
from fedrs_common.tensors import Array

Choice = Callable[[Mapping[str, Sequence[str]]], tuple[str, Sequence[str]]]
"""A function that is given the fields of each layer, and returns the layer and the fields to read."""


class Features(NamedTuple):
    crs: str | None
    ids: Array
    """What a user finds each feature by. In a table it is the line."""
    shapes: Array
    """It has None for a feature with no geometry."""
    texts: dict[str, list[str]]
    """The cells of each field that was chosen."""

    @classmethod
    def chosen(cls, crs: str, ids: Array, shapes: Array, columns: Mapping[str, Sequence[Any]], choose: Choice) -> Self:
        """For a file of one layer, all of whose fields have been read."""
        _, fields = choose({"": list(columns)})
        return cls(crs, ids, shapes, {field: list(map(text, columns[field])) for field in fields})


def text(cell: Any) -> str:
    """A field of whole numbers with a gap in it arrives as floats."""
    if cell is None or (isinstance(cell, float) and not math.isfinite(cell)):
        return ""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else nfc(str(cell).strip())
