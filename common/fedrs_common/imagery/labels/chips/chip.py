"""A square of a scene as a model takes it, with a class for each pixel if the task asks for that."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fedrs_common.imagery.labels.chips.base import NO_LABEL, Labels
from fedrs_common.imagery.labels.chips.blocks import Blocks
from fedrs_common.imagery.labels.chips.pixel_chips import Cell
from fedrs_common.imagery.labels.chips.scene import Scene, within
from fedrs_common.imagery.labels.items import Side
from fedrs_common.imagery.rasters.orientation import Box
from fedrs_common.imagery.rasters.plots import Plot
from fedrs_common.imagery.rasters.raster import Raster, UnreadableImageError
from fedrs_common.imagery.rasters.scenes import Files
from fedrs_common.imagery.reader import Reader
from fedrs_common.names import class_key
from fedrs_common.tasks import UNLABELLED
from fedrs_common.tensors import Array


@dataclass(frozen=True, slots=True)
class Window:
    """A chip with one class."""

    scene: Scene
    box: Box
    """Smaller than `size` only if the scene is. The chip is then padded, so that the ground keeps its scale."""
    size: int
    feature: int | None = field(default=None, kw_only=True)
    """Which of a file's polygons, lines or points gave it its class."""

    @property
    def plot(self) -> Plot:
        return self.scene.plot.part(self.box)

    def raster(self) -> Raster:
        return self.scene.read(self.box)

    def read(self, files: Files, reader: Reader, classes: Sequence[str]) -> tuple[Array, Array | None]:
        return self._pixels(reader)[0], None

    def stamp(self) -> str:
        return repr((*self.box, self.size))

    def _pixels(self, reader: Reader) -> tuple[Array, Array]:
        pixels, valid = reader.convert(self.raster(), self.scene.path)
        if not valid.any():
            raise self._blank("is all nodata")
        padding = [(0, self.size - self.box.height), (0, self.size - self.box.width), (0, 0)]
        return reader.fitted(np.pad(pixels, padding)), valid

    def _blank(self, problem: str) -> UnreadableImageError:
        return UnreadableImageError(
            self.scene.path, f"its chip at column {self.box.left}, row {self.box.top} {problem}"
        )


@dataclass(frozen=True, slots=True)
class LabelledWindow(Window):
    cell: Box
    """The part whose labels are this chip's. At a scene's edge, the rest is a neighbour's."""
    labels: Labels
    names: tuple[str, ...]
    """The federation's, for each of `labels.names`."""
    blocks: Blocks | None
    side: Side
    checksum: int
    marks: bytes
    """Which pixels of the cell count, packed."""

    @property
    def plot(self) -> Plot:
        return self.scene.plot.part(self.cell, self.marks)

    def narrowed(self, counted: Array) -> tuple["LabelledWindow", tuple[str, ...]]:
        """Return the chip with labels on only these pixels of its cell, and the classes that are left."""
        left = Cell.of(self.cell, self.side, self.labels.read(self.scene, self.cell).indices, counted)
        names = tuple(dict.fromkeys(self.names[label] for label in left.labels))
        return replace(self, checksum=left.checksum, marks=left.marks), names

    def read(self, files: Files, reader: Reader, classes: Sequence[str]) -> tuple[Array, Array | None]:
        pixels, valid = self._pixels(reader)
        places = {class_key(name): place for place, name in enumerate(classes)}
        as_classes = np.array([*(places.get(class_key(name), UNLABELLED) for name in self.names), UNLABELLED], np.uint8)
        counted = valid[within(self.cell, self.box)] & self.plot.mask()
        cell = self.labels.read(self.scene, self.cell).indices
        labels = np.full((self.size, self.size), UNLABELLED, np.uint8)
        labels[within(self.cell, self.box)] = as_classes[np.where(counted, cell, NO_LABEL)]
        if (labels == UNLABELLED).all():
            raise self._blank("has labels only on nodata")
        return pixels, resized_labels(labels, reader.size)

    def stamp(self) -> str:
        return repr((*self.box, self.size, *self.cell, self.names, self.checksum))


def resized_labels(labels: Array, size: int) -> Array:
    """Resize by the nearest pixel. Where that has no label a neighbour's is taken, or shrinking would lose points."""
    nearest = ((np.arange(size) + 0.5) * len(labels) / size).astype(int)
    result: Array = labels[np.ix_(nearest, nearest)]
    if size >= len(labels):
        return result
    rows, columns = np.nonzero(labels != UNLABELLED)
    scattered = np.full_like(result, UNLABELLED)
    scattered[rows * size // len(labels), columns * size // len(labels)] = labels[rows, columns]
    return np.where(result == UNLABELLED, scattered, result)
