"""A study file, and the cells that it asks for."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from fedrs_common import storage
from fedrs_common.complaints import explain
from fedrs_common.config import Config, layers
from fedrs_common.config.layers import Layer
from fedrs_common.config.sections import Section, Text
from fedrs_common.dataset.resolve import assemble
from fedrs_common.errors import InputError, quoted, suggestion

FORMAT = 1
_SHIPPED = Path(__file__).with_name("studies")
_MOST_CELLS = 10_000
_REVISIONS = {"scaffold": 2, "feddyn": 2, "feddc": 2, "fednova": 2}
"""Raised when a method's arithmetic changes, so that its stored cells are run again."""


class _Grid(Section):
    name: Text
    settings: Layer = Field(default_factory=dict)
    vary: Layer = Field(default_factory=dict)
    seeds: Annotated[list[int], Field(min_length=1)] | None = None


class _Study(Section):
    title: Text | None = None
    preset: Text | None = None
    seeds: Annotated[list[int], Field(min_length=1)] = Field(default_factory=lambda: [0])
    settings: Layer = Field(default_factory=dict)
    grid: Annotated[list[dict[str, Any]], Field(min_length=1)]


@dataclass(frozen=True)
class Cell:
    grid: str
    labels: dict[str, str]
    """The cell's place on each of the grid's axes."""
    config: Config

    def __str__(self) -> str:
        return ", ".join([self.grid, *self.labels.values(), f"seed {self.config.seed}"])

    @property
    def key(self) -> str:
        """The name of the cell's folder. It changes with the settings, so no result is taken for another's."""
        written = self.config.model_dump(mode="json", exclude_defaults=True)
        if revision := _REVISIONS.get(self.config.training.algorithm):
            written["revision"] = revision
        settings = storage.fingerprint(written)
        readable = re.sub(r"[^a-z0-9.]+", "-", str(self).lower()).strip("-.")[:80]
        return f"{readable}-{settings[:8]}"


@dataclass(frozen=True)
class Study:
    title: str
    cells: list[Cell]
    preset: str | None


def load(name: str, data: str | None, assignments: Sequence[str]) -> Study:
    """`name` is a file or a shipped study. `data` and `assignments` win over all that it says."""
    shipped = {file.stem: file for file in sorted(_SHIPPED.glob("*.toml"))}
    file = Path(name) if Path(name).is_file() else shipped.get(name)
    if file is None:
        raise InputError(
            f"There is no study {name!r}.{suggestion(name, shipped)} Name a file, or: {', '.join(shipped)}."
        )
    try:
        study = _validated(_Study, storage.versioned({"format": FORMAT, **layers.read_toml(file)}, FORMAT, file))
        grids = [_validated(_Grid, grid, "grid.") for grid in study.grid]
        cells = [cell for grid in grids for cell in _cells(study, grid, file.parent, data, assignments)]
    except InputError as error:
        raise InputError(str(error) if str(file) in str(error) else f"{file}: {error}") from None
    places = [str(cell) for cell in cells]
    if len(set(places)) < len(places) or len({grid.name for grid in grids}) < len(grids):
        raise InputError(f"{file} repeats a grid's name, a value, a label or a seed. Make each of them different.")
    return Study(study.title or file.stem, cells, study.preset)


def _validated(schema: type[Any], content: Layer, prefix: str = "") -> Any:
    try:
        return schema.model_validate(content)
    except ValidationError as error:
        raise InputError(explain(error, schema, prefix)) from None


def _cells(study: _Study, grid: _Grid, folder: Path, data: str | None, assignments: Sequence[str]) -> Iterator[Cell]:
    axes, seeds = dict(_axes(grid.vary)), grid.seeds or study.seeds
    varied = {key for choices in axes.values() for _, layer in choices for key in _keys(layer)} | {"seed"}
    if clash := varied & {
        *(text.partition("=")[0].strip() for text in assignments),
        *["data.path"][: data is not None],
    }:
        raise InputError(
            f"The grid {quoted(grid.name)} varies {min(clash)}, so it cannot be set for all. Edit the study."
        )
    common = [layers.preset_layer(study.preset) if study.preset else {}, study.settings, grid.settings]
    for number, (*choices, seed) in enumerate(itertools.product(*axes.values(), [("", {"seed": s}) for s in seeds])):
        if number == _MOST_CELLS:
            raise InputError(f"The grid {quoted(grid.name)} has more than {_MOST_CELLS:,} cells. Split it.")
        labels = {axis: label for axis, (label, _) in zip(axes, choices, strict=True)}
        stack = [
            layers.from_mapping(_unsetting(layer), folder) for layer in (*common, *(c[1] for c in (*choices, seed)))
        ]
        try:
            yield Cell(grid.name, labels, assemble(base=stack, data=data, assignments=assignments, home=folder))
        except InputError as error:
            raise InputError(f"{', '.join([grid.name, *labels.values()])}: {error}") from None


def _axes(vary: Layer, prefix: str = "") -> Iterator[tuple[str, list[tuple[str, Layer]]]]:
    for name, values in vary.items():
        if isinstance(values, dict):
            yield from _axes(values, f"{prefix}{name}.")
        elif isinstance(values, list) and values and prefix + name != "seed":
            yield prefix + name, [_choice(prefix + name, value) for value in values]
        else:
            raise InputError(f"grid.vary.{prefix}{name} must be a list of values. Seeds go in `seeds`.")


def _choice(key: str, value: Any) -> tuple[str, Layer]:
    if not isinstance(value, dict):
        return str(value), layers.nested(key, value)
    if not isinstance(value.get("label"), str):
        raise InputError(f'A table of settings in grid.vary.{key} needs a name, as in label = "slow".')
    return value["label"], {name: inner for name, inner in value.items() if name != "label"}


def _unsetting(layer: Layer) -> Layer:
    """TOML has no null, so an empty string unsets a key, as it does after --set."""
    return {key: _unsetting(v) if isinstance(v, dict) else None if v == "" else v for key, v in layer.items()}


def _keys(layer: Layer) -> list[str]:
    """The dotted name of each value."""
    return [
        key + rest
        for key, v in layer.items()
        for rest in ([f".{k}" for k in _keys(v)] if isinstance(v, dict) else [""])
    ]
