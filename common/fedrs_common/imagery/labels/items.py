"""A labelled image that has not been read yet, and a list of them."""

import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from fedrs_common.imagery import samples
from fedrs_common.imagery.decoding import Raster
from fedrs_common.imagery.reader import Reader
from fedrs_common.tensors import Array

Side: TypeAlias = Literal["train", "test", "val"]
SIDES: dict[str, Side] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
}


@dataclass(frozen=True, slots=True)
class Item:
    class_name: str
    name: str
    """Its path below the scanned folder, which orders it the same way on every machine."""
    path: Path | None
    """None for a generated scene."""
    owner: int | None = None
    """The station whose ready-made folder it is in."""
    side: Side | None = None
    """Its place in a ready-made split."""

    def read(self, reader: Reader) -> Array:
        if self.path is not None:
            return reader.read(self.path)
        kind, _, number = self.name.partition("/")
        scene = samples.scene(kind, int(number), reader.size).transpose(2, 0, 1)
        return reader.convert(Raster(scene, None, ("red", "green", "blue")), "A sample scene")[0]

    def stamp(self) -> tuple[str, str, int, int]:
        """What changes when the file or its label does."""
        if self.path is None or not self.path.exists():
            return (self.name, self.class_name, 0, 0)
        status = self.path.stat()
        return (self.name, self.class_name, status.st_size, status.st_mtime_ns)


@dataclass
class Listing:
    items: list[Item] = field(default_factory=list)
    skipped: list[tuple[Path, str]] = field(default_factory=list)
    """What looks as if it was meant to be used and is not, with the reason."""


def nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)
