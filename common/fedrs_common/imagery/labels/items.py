"""A labelled image that has not been read yet, and a list of them."""

import hashlib
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from fedrs_common.config.sections import Data
from fedrs_common.imagery import decoding, samples
from fedrs_common.imagery.rasters import scenes
from fedrs_common.imagery.rasters.ground import Footprint
from fedrs_common.imagery.rasters.outlines import Outline
from fedrs_common.imagery.rasters.plots import Plot
from fedrs_common.imagery.rasters.raster import RGB_BANDS, Raster, UnreadableImageError
from fedrs_common.imagery.rasters.scenes import Files
from fedrs_common.imagery.reader import Reader
from fedrs_common.imagery.series import grouping
from fedrs_common.tasks import Label
from fedrs_common.tasks.truth import Truth, identity_of
from fedrs_common.tensors import Array

Side: TypeAlias = Literal["train", "test", "val"]
SIDES: dict[str, Side] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
}
_HASHED_BYTES = 2**20


class Chip(Protocol):
    """A part of a large scene. It is hashable."""

    @property
    def size(self) -> int:
        """The chip's side, in the scene's pixels."""

    @property
    def plot(self) -> Plot:
        """The ground that its labels are of."""

    def raster(self) -> Raster:
        """Return the values as they are stored."""

    def read(self, files: Files, reader: Reader, classes: Sequence[str]) -> tuple[Array, Array | None]:
        """Return the pixels as `Reader.read` gives them, and for `segment` each one's class or UNLABELLED."""

    def stamp(self) -> str:
        """Changes when its place or its labels do."""


class Owner(NamedTuple):
    """A sample that has labels in an image. Noise hides each sample, with all of its images and pixels."""

    key: str
    outline: Outline | None = None
    marks: bytes = b""
    """Which of the model's pixels of the image are the sample's, packed. It is empty if all are."""
    class_name: str = ""
    """The class of those pixels. Where a chip is shrunk, its own label may be that of a neighbour."""


class Units(Protocol):
    """The parts of some scenes whose pixels are right and wrong together, such as polygons."""

    def groups(self, chip: Chip) -> Array:
        """Return the group of the chip's unit, or for `segment` that of each of its pixels."""

    def owners(self, chip: Chip, image_size: int) -> list[Owner]:
        """Return the samples that have labels in the chip."""


@dataclass(frozen=True, slots=True)
class Item:
    class_name: str
    """If it has several, the one by which it is dealt to a station."""
    name: str
    """The image's path below the scanned folder, which orders it the same way on every machine."""
    path: Path | None
    """None for a generated scene."""
    owner: int | None = None
    """The station whose ready-made folder it is in."""
    side: Side | None = None
    """The image's side in a ready-made split."""
    later_bands: Files = ()
    """If each band has a file, and `path` is the first."""
    tags: tuple[str, ...] | None = None
    """Every class that it has, unless the task is `classify`."""
    chip: Chip | None = None
    units: Units | None = field(default=None, compare=False)
    as_written: tuple[str, ...] = field(default=(), compare=False)
    """Its labels before they were matched to classes, which shows those that are coarse."""

    @property
    def class_names(self) -> tuple[str, ...]:
        return (self.class_name,) if self.tags is None else self.tags

    @property
    def files(self) -> Files:
        return () if self.path is None else (self.path, *self.later_bands)

    def example(self, reader: Reader, classes: Sequence[str]) -> tuple[Array, Label]:
        """Return the pixels, and the label in the form of its task."""
        pixels, of_pixels = self.chip.read(self.files, reader, classes) if self.chip else (self._whole(reader), None)
        return pixels, self.label(classes) if of_pixels is None else of_pixels

    def truth(self, reader: Reader, classes: Sequence[str]) -> Truth:
        """Return what it is scored with. Call it once `example` has shown that the image can be read."""
        stored = file_digest(self.path) if self.path else self.name
        if self.chip is None or self.units is None:
            return Truth(identity_of(stored))
        groups = self.units.groups(self.chip)
        if not groups.ndim:
            return Truth(identity_of(stored, self.chip.stamp()), groups)
        _, own_pixels = self.chip.read(self.files, replace(reader, size=self.chip.size), classes)
        return Truth(identity_of(stored), groups, own_pixels)

    def label(self, classes: Sequence[str]) -> Label:
        """Return the label of the image as a whole."""
        return classes.index(self.class_name) if self.tags is None else np.isin(classes, self.tags).astype(np.uint8)

    def raster(self) -> Raster:
        return self.chip.raster() if self.chip else decoding.decode(*self.files)

    def _whole(self, reader: Reader) -> Array:
        if self.path is not None:
            return reader.read(*self.files)
        kind, _, number = self.name.partition("/")
        scene = samples.scene(kind, int(number), reader.size).transpose(2, 0, 1)
        return reader.convert(Raster(scene, None, RGB_BANDS), "A sample scene")[0]

    def stamp(self) -> tuple[str, str, int, int]:
        """What changes when the file or its label does."""
        label = self.class_name if self.tags is None else repr(self.tags)
        label += self.chip.stamp() if self.chip else ""
        if self.path is None or not self.path.exists():
            return (self.name, label, 0, 0)
        found = [path.stat() for path in scenes.read_with(self.files) if path.exists()]
        return (self.name, label, sum(one.st_size for one in found), sum(one.st_mtime_ns for one in found))


class Unlabelled(NamedTuple):
    """A file that a listing skips only because nobody has labelled it yet."""

    path: Path
    reason: str


@dataclass
class Listing:
    items: list[Item] = field(default_factory=list)
    skipped: list[tuple[Path, str]] = field(default_factory=list)
    """What looks as if it was meant to be used and is not, with the reason."""
    findings: list[str] = field(default_factory=list)
    """What else was left out or repaired, and how much."""
    pixels: Counter[str] = field(default_factory=Counter)
    """For `segment`, how many of the scenes' pixels each class has."""

    def as_scenes(self) -> "Listing":
        """Return the listing with one item for all the files that hold one scene's bands."""
        by_label = defaultdict[tuple[str, Side | None], dict[Path, Item]](dict)
        for item in self.items:
            by_label[item.class_name, item.side][item.path or Path()] = item
        return self._regrouped(scenes.grouped([list(items) for items in by_label.values()]))

    def as_series(self, data: Data) -> "Listing":
        """Return the listing with one item for all dates of one ground that have the same labels."""
        if not data.period_days:
            return self
        labels = {item.files: (item.class_names, item.side) for item in self.items}
        return self._regrouped(grouping.grouped(list(labels), data.period_days, labels.get))

    def _regrouped(self, found: scenes.Grouped) -> "Listing":
        later = {files[0]: files[1:] for files in found.scenes}
        items = [
            replace(item, later_bands=rest) if rest else item
            for item in self.items
            if (rest := later.get(item.path or Path())) is not None
        ]
        return replace(self, items=items, skipped=self.skipped + found.skipped)


def dealt_by_rarest(items: Sequence[Item]) -> list[Item]:
    """Deal each by its rarest tag, so that a partition spreads the rare classes as it says."""
    counts = Counter(tag for item in items for tag in item.class_names)
    return [
        replace(item, class_name=min(item.class_names, key=lambda tag: (counts[tag], tag), default=""))
        for item in items
    ]


def footprint(items: Sequence[Item]) -> Footprint | None:
    """Return the ground that an image covers, or that a chip does if the images are chips."""
    found = scenes.footprint([item.files for item in items])
    if found is None or (chip := items[0].chip) is None:
        return found
    return Footprint.typical([Footprint(found.pixel_m, found.pixel_m * chip.size)])


def file_digest(path: Path) -> str:
    """Name a file by its size and its first bytes, so that a copy or a new name keeps it."""
    try:
        with path.open("rb") as file:
            return f"{path.stat().st_size} {hashlib.sha256(file.read(_HASHED_BYTES)).hexdigest()}"
    except OSError as error:
        raise UnreadableImageError(path, str(error.strerror)) from error


def nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)
