"""The label map of FedRS, as sources.toml gives it."""

import tomllib
from dataclasses import dataclass, field
from importlib import resources

from fedrs_common.names import class_key

UNKNOWN = "unknown"


@dataclass(frozen=True)
class Source:
    name: str
    folders: list[str]
    stations: int
    left_out: list[str]
    classes: dict[str, list[str]]
    unconfirmed: list[str] = field(default_factory=list)

    @property
    def expected(self) -> list[str]:
        """The classes that a whole copy has folders for."""
        return [name for name in self.classes if name not in self.unconfirmed]

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(map(class_key, [self.name, *self.folders]))

    @property
    def label_map(self) -> dict[str, str | None]:
        """The class for the key of each folder that the source is known to have. None leaves it out."""
        mapped = {class_key(folder): name for name, folders in self.classes.items() for folder in folders}
        return {**dict.fromkeys(map(class_key, self.left_out)), **mapped}


_TABLE = tomllib.loads((resources.files(__package__) / "sources.toml").read_text(encoding="utf-8"))
CLASSES: list[str] = _TABLE["classes"]
FIVE_CLASSES = CLASSES[:5]
SOURCES = [Source(name, **facts) for name, facts in _TABLE["sources"].items()]


def named(name: str) -> Source | None:
    return next((source for source in SOURCES if class_key(name) in source.keys), None)


def of_image(file_name: str) -> str:
    """An image's source is the one whose name its file name begins with."""
    key = class_key(file_name)
    return next((s.name for s in SOURCES if key.startswith(tuple(k for k in s.keys if not k.isdecimal()))), UNKNOWN)
