"""The figures that a preset's paper gives for a cell's setting, and how the cell departs from that paper."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import Field

from fedrs_common.config import Config, changes, layers
from fedrs_common.config.layers import Layer
from fedrs_common.config.sections import Section, Split

_FILES = Path(__file__).with_name("published")
_NO_PART_OF_A_PROTOCOL = (
    *("seed", "network.", "data.path", "data.test_path", "data.split", "data.classes", "data.aliases"),
    *("stations.scorers", "stations.quorum", "stations.wait_for", "stations.deadline_s", "stations.grace_s"),
    *("model.precision", "compression.history"),
)
_DECIDED_BY_A_DATASET = ("stations.count", "stations.partition", "stations.alpha", "data.test_fraction")

Compared = Literal["accuracy", "best_of_rounds"]


@dataclass(frozen=True)
class Dataset:
    name: str
    classes: int | None = None
    """The number of classes. It is None if the figure is a mean over several datasets."""
    stations: int | None = None
    images: int | None = None


@dataclass(frozen=True)
class Quote:
    """A figure that a paper gives for a cell's setting."""

    cite: str
    table: str
    dataset: Dataset
    measure: Compared
    """The measure of ours that the figure stands beside."""
    percent: float
    is_lower_bound: bool
    stations: int
    """The cell's number of stations, which a private run's summary does not tell."""
    departures: tuple[str, ...]
    """Each setting in which the cell does not follow the paper."""
    unstated: tuple[str, ...]
    """The keys for which the paper's value is not known."""


class _Table(Section):
    source: str
    dataset: str
    when: Layer
    """The settings of the cells that the table applies to. A list allows several values."""
    across: str
    values: list[Any]
    percent: list[float]
    is_lower_bound: bool = False


class _Paper(Section):
    cite: str
    measure: Compared
    protocol: Layer = Field(default_factory=dict)
    """What the paper does and its preset does not say."""
    unstated: list[str] = Field(default_factory=list)
    methods: dict[str, Layer] = Field(default_factory=dict)
    """The `protocol` and the `unstated` of single methods."""
    datasets: dict[str, dict[str, int]]
    table: list[_Table]


def quotes(preset: str | None, config: Config) -> tuple[Quote, ...]:
    """Return a quote for each of the paper's datasets that has a figure for this setting."""
    paper = _paper(preset)
    if preset is None or paper is None:
        return ()
    ours, found = _settings(config), []
    method = paper.methods.get(config.training.algorithm, {})
    unstated = (*paper.unstated, *method.get("unstated", ()))
    stated = _flat(paper.protocol) | _flat(method.get("protocol", {}))
    defaults = changes.flat(Config.model_construct()) | {"patches.codec": "lossless"}
    usual = defaults | _flat(layers.preset_layer(preset))
    ignored = (*_NO_PART_OF_A_PROTOCOL, *unstated, *(_DECIDED_BY_A_DATASET if _split(config) else ()))
    if paper.measure == "accuracy":  # How often it is scored matters only to the best of the scores.
        ignored += ("training.evaluate_every",)
    for table in paper.table:
        wanted = _flat(table.when) | {table.across: table.values}
        if all(ours[key] in (value if isinstance(value, list) else [value]) for key, value in wanted.items()):
            theirs = usual | {key: ours[key] for key in wanted} | stated
            found.append(
                Quote(
                    cite=paper.cite,
                    table=table.source,
                    dataset=Dataset(table.dataset, **paper.datasets[table.dataset]),
                    measure=paper.measure,
                    percent=table.percent[table.values.index(ours[table.across])],
                    is_lower_bound=table.is_lower_bound,
                    stations=config.stations.count,
                    departures=tuple(_departures(ours, theirs, ignored)),
                    unstated=unstated,
                )
            )
    return tuple(found)


def nearest(offered: Sequence[Quote], summary: Mapping[str, Any]) -> Quote:
    """Return the quote whose dataset is most like the run's in its number of classes."""
    return min(offered, key=lambda quote: abs((quote.dataset.classes or 0) - len(summary["classes"])))


def other_data(quote: Quote, summary: Mapping[str, Any]) -> str | None:
    """How a run's data differ from the paper's, as far as counts can tell."""
    dataset = quote.dataset
    ours = {"classes": len(summary["classes"]), "stations": quote.stations, "images": summary["images"]}
    if dataset.classes is None:
        return f"the paper's figure is {dataset.name}, and ours is for one dataset of {ours['classes']} classes"
    unlike = [
        f"{count:,} {what} ({dataset.name}: {theirs:,})"
        for what, count in ours.items()
        if count and (theirs := getattr(dataset, what)) not in (None, count)  # A private run counts no images.
    ]
    return ", ".join(unlike) or None


@functools.cache
def _paper(preset: str | None) -> _Paper | None:
    file = _FILES / f"{preset}.toml"
    return _Paper.model_validate(layers.read_toml(file)) if file.exists() else None


def _split(config: Config) -> str | None:
    """The split of a FedRS dataset, which a config keeps only as the folder of its stations."""
    name = Path(config.data.path or "").name
    return name.removeprefix("RS5-") if name in get_args(Split) else None


def _settings(config: Config) -> dict[str, Any]:
    """A cell's settings as they take effect, so that two ways to say the same thing are equal."""
    codec = config.compression.codec
    return changes.flat(config) | {
        **_flat({"algorithm": config.make_algorithm().spelled_out()}),
        "data.split": _split(config) or "NIID-1",
        "data.image_size": config.image_size,
        "patches.codec": config.scene_codec,
        "compression.codec": "lossless" if codec == "none" else codec,
    }


def _departures(ours: Mapping[str, Any], theirs: Mapping[str, Any], ignored: tuple[str, ...]) -> Iterator[str]:
    for key, value in theirs.items():
        if not key.startswith(ignored) and ours[key] != value:
            yield f"{key} = {_shown(ours[key])} (paper: {_shown(value)})"


def _shown(value: Any) -> str:
    return "unset" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _flat(layer: Layer, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in layer.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
