"""How much of a map each class has, and the table of that."""

import csv
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from fedrs.predict.mapping.contents import NO_CLASS
from fedrs.predict.mapping.pixel_areas import PixelAreas
from fedrs_common.csv_files import as_text
from fedrs_common.tensors import Array

HEADER = "value,class,pixels,hectares,percent_of_mapped,note"
_NOTE = "Counted pixels. For an area to publish: fedrs sample"


class Layered(Protocol):
    names: list[str]
    nodata: int

    def layers(self, values: Array) -> Iterator[Array]: ...


class Cover(NamedTuple):
    """A place for each class, and a last one for all that was mapped. Hectares that are not known are NaN."""

    pixels: Array
    hectares: Array

    @classmethod
    def of_map(cls, dataset: Any, bands: Layered, areas: PixelAreas | None) -> Self:
        count = len(bands.names) + 1
        pixels, hectares = np.zeros(count, np.int64), np.full(count, 0.0 if areas else math.nan)
        for _, window in dataset.block_windows(1):
            values = dataset.read(window=window)
            mapped = np.where(values[0] == bands.nodata, NO_CLASS, count - 1)
            for layers in (bands.layers(values), [mapped]):
                for from_one in (layer - NO_CLASS for layer in layers):
                    pixels += np.bincount(from_one.ravel(), minlength=count + 1)[1:]
                    if areas:
                        hectares += areas.by_value(from_one, window, count + 1)[1:]
        return cls(pixels, hectares)

    @classmethod
    def total(cls, covers: Sequence[Self]) -> Self:
        return cls(*(np.sum(part, axis=0) for part in zip(*covers, strict=True)))

    @property
    def shares(self) -> Array:
        amounts = self.pixels if np.isnan(self.hectares).any() else self.hectares
        return np.asarray(amounts[:-1] / (amounts[-1] or 1))

    def write(self, path: Path, names: Sequence[str], values: Sequence[int]) -> None:
        with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
            table = csv.writer(file)
            table.writerow(HEADER.split(","))
            for value, name, share, pixels, area in zip(values, names, self.shares, *self, strict=False):
                hectares = "" if math.isnan(area) else f"{area:.6f}"
                table.writerow([value, as_text(name), pixels, hectares, f"{100 * share:.4f}", _NOTE])
