"""Turning stored rows and columns so that north is up and east is right, and back."""

from typing import Any, NamedTuple, Self

from fedrs_common.tensors import Array


class Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int


class Orientation(NamedTuple):
    """The stored pixels are transposed first, and then flipped."""

    transposed: bool = False
    flips_rows: bool = False
    flips_columns: bool = False

    @classmethod
    def of_transform(cls, transform: Any) -> Self:
        """The nearest of the eight, for a grid at any angle."""
        if abs(transform.b * transform.d) > abs(transform.a * transform.e):
            return cls(True, transform.d > 0, transform.b < 0)
        return cls(False, transform.e > 0, transform.a < 0)

    @classmethod
    def of_exif(cls, code: int) -> Self:
        return cls(code in (5, 6, 7, 8), code in (3, 4, 7, 8), code in (2, 3, 6, 7))

    def upright(self, stored: Array) -> Array:
        return self._flipped(stored.swapaxes(-1, -2) if self.transposed else stored)

    def stored(self, upright: Array) -> Array:
        return self._flipped(upright).swapaxes(-1, -2) if self.transposed else self._flipped(upright)

    def _flipped(self, values: Array) -> Array:
        return values[..., :: -1 if self.flips_rows else 1, :: -1 if self.flips_columns else 1]

    def stored_box(self, box: Box, width: int, height: int) -> Box:
        """Where a part of the upright raster, which has that width and height, is in the file."""
        left = width - box.left - box.width if self.flips_columns else box.left
        top = height - box.top - box.height if self.flips_rows else box.top
        return Box(top, left, box.height, box.width) if self.transposed else Box(left, top, box.width, box.height)
