"""The arguments of `fedrs.simulate`, as a config and what a simulation is given beside it."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedrs.objects import code, datasets, fingerprints, images
from fedrs.objects.datasets import Contents
from fedrs.simulation.given import Given
from fedrs_common.algorithms import Algorithm
from fedrs_common.config import Config, own_code
from fedrs_common.config.layers import Layer, combined, require_sound_keys
from fedrs_common.dataset.resolve import assemble, resolved
from fedrs_common.errors import InputError
from fedrs_common.plugins import is_object

_FOR_PIXELS = ("bands", "nodata", "cloud_band", "period_days")
_FOR_LABELS = ("labels", "label_field", "background", "legend")
_FOR_FILES = ("path", "split", *_FOR_LABELS, "chip_size", "limit_per_class", *_FOR_PIXELS)
_KEYS = {**own_code.KEYS, "stations": ("data", "path"), "test": ("data", "test_path")}


@dataclass(frozen=True)
class Arguments:
    """The arguments of one call of `fedrs.simulate`. Those that contradict each other are refused."""

    preset: Layer
    own: Layer
    code: Mapping[str, object]
    """Whichever of the algorithm, the model and the rule were passed, by the name of the argument."""
    stations: Sequence[object] | None
    test: object
    home: Path
    """The config's folder."""

    def __post_init__(self) -> None:
        for argument, (section, key) in _KEYS.items():
            if not isinstance(self._written(section, key), str | int | float | None):
                raise InputError(f"{section}.{key} takes a name. Pass an object to fedrs.simulate as `{argument}=`.")
        if isinstance(self.code.get("algorithm"), Algorithm) and self.own.get("algorithm"):
            raise InputError("The algorithm that is passed has its settings. Remove [algorithm], or pass its class.")
        if self.test is not None and self._written("data", "test_path"):
            raise InputError("`test=` takes the place of data.test_path. Remove one.")
        if self.stations is not None:
            self._require_room_for(self.stations)

    def _written(self, section: str, key: str) -> Any:
        return self.own[section].get(key) if isinstance(self.own.get(section), dict) else None

    def _require_room_for(self, stations: object) -> None:
        if not isinstance(stations, list | tuple) or not stations:
            raise InputError("`stations=` takes a list with a dataset for each station, such as random_split gives.")
        for section, key in [*(("data", key) for key in _FOR_FILES), ("stations", "partition"), ("stations", "alpha")]:
            if self._written(section, key) is not None:
                raise InputError(
                    f"{section}.{key} is for images in files, and has no effect on `stations=`. Remove it."
                )
        if (count := self._written("stations", "count")) not in (None, len(stations)):
            raise InputError(f"stations.count is {count}, and `stations=` has {len(stations)} datasets. Remove it.")

    @contextmanager
    def taken(self, under_way: Config | None) -> Iterator[tuple[Config, Given]]:
        """Yield the config and the datasets, which are good only inside the block."""
        with ExitStack() as stack:
            layers = [self.preset, self.own, self._placeholders()]
            for noun, thing in self.code.items():
                layers += stack.enter_context(code.named(noun, thing))
            settings = combined(base=layers)
            require_sound_keys(settings)  # Before the datasets, which may take minutes to read.
            data = settings.get("data", {})
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedrs-")))
            held, tested = self._read(data.get("task", "classify"), scratch)
            found = {"data": images.data_keys([*held, *tested], data)} if held else {}
            config = assemble(base=[settings, found], home=self.home, under_way=under_way)
            config = resolved(images.with_scaling(config, held) if held else config, under_way)
            yield config, self._given(config, held, tested)

    def _placeholders(self) -> Layer:
        """Return the keys that stand in the config for the datasets."""
        test = {} if self.test is None else {"test_path": "<dataset>"}
        if self.stations is None:
            return {"data": test} if test else {}
        return {
            "data": {"path": "<datasets>", **test},
            "stations": {"count": len(self.stations), "partition": "folders"},
        }

    def _read(self, task: str, scratch: Path) -> tuple[list[Contents], list[Contents]]:
        held = [
            datasets.read(dataset, f"stations[{station}]", task, scratch / str(station))
            for station, dataset in enumerate(self.stations or ())
        ]
        return held, [] if self.test is None else [datasets.read(self.test, "test", task, scratch / "test")]

    def _given(self, config: Config, held: list[Contents], tested: list[Contents]) -> Given:
        shares = images.shares(held, config) if held else []
        test = [item for dataset in tested for item in images.items(dataset, config)]
        objects = {noun: self.code[noun] for noun, name in own_code.for_stations(config).items() if is_object(name)}
        marks = {noun: fingerprints.of(type(it) if isinstance(it, Algorithm) else it) for noun, it in objects.items()}
        if shares:
            marks["stations"] = images.fingerprint(*([*share.train, *share.held_out] for share in shares))
        if test:
            marks["test"] = images.fingerprint(test)
        return Given(shares, images.unseen(test, held) if test else [], marks)
