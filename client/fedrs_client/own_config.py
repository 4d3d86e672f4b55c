"""What a station takes from its config file and its options, and the keys there that would have no effect."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from fedrs_common.config import Config, changes, parse
from fedrs_common.config.layers import Layer, require_sound_keys
from fedrs_common.config.sections import Data
from fedrs_common.errors import InputError
from fedrs_common.imagery.labels.chips import vector_files
from fedrs_common.imagery.sensor import Sensor
from fedrs_common.text_files import UTF_8

log = logging.getLogger(__name__)

_FOR_OWN_IMAGES = ("data.aliases", "data.bands", "data.scale", "data.nodata")
_FOR_OWN_LABELS = ("data.labels", "data.label_field", "data.legend")
_READ = (
    *_FOR_OWN_IMAGES,
    *_FOR_OWN_LABELS,
    "data.encoding",
    "network.coordinator",
    "network.data_server",
    "model.weights",
)
_PATHS = ("data.path", "data.test_path")
_NOT_TOLD = ("model.pretrained", "stations.train_s")
_CURES = {"data.path": " Its images are given with --data.", "data.band_count": " Its bands are given in data.bands."}


@dataclass(frozen=True)
class OwnConfig:
    """The file is either the station's own or a copy of the federation's, which is known by its stations.count."""

    settings: Layer = field(default_factory=dict)
    flags: Sensor = field(default_factory=Sensor)
    labels_flag: Path | None = None
    encoding_flag: str | None = None

    @classmethod
    def checked(
        cls, settings: Layer, flags: Sensor, labels_flag: Path | None = None, encoding_flag: str | None = None
    ) -> Self:
        """Refuse what is wrong under any plan."""
        own = cls(settings, flags, labels_flag, encoding_flag)
        if not own._is_federations:
            require_sound_keys(settings)
        own._file_data()
        return own

    @property
    def _is_federations(self) -> bool:
        return "stations.count" in dict(self._keys())

    @property
    def data_server(self) -> str | None:
        """The federation's file may be older than the address that the coordinator names."""
        return None if self._is_federations else dict(self._keys()).get("network.data_server")

    @property
    def labels(self) -> Path | None:
        """Those in the federation's file lie over the federation's scenes."""
        written = None if self._is_federations else dict(self._keys()).get("data.labels")
        return self.labels_flag or (Path(written) if written else None)

    @property
    def encoding(self) -> str:
        """That of the station's own table or Shapefile. The plan's is of other files, and so is never taken."""
        return self.encoding_flag or self._file_data().encoding

    def _keys(self) -> Iterator[tuple[str, Any]]:
        for name, content in self.settings.items():
            if isinstance(content, dict):
                yield from ((f"{name}.{key}", value) for key, value in content.items())
            else:
                yield name, content

    def _file_data(self) -> Data:
        """Return the file's keys on how to read the station's files, checked."""
        wanted = (*_FOR_OWN_IMAGES[1:], "data.encoding")
        data = {key.removeprefix("data."): value for key, value in self._keys() if key in wanted}
        return parse({"data": {**data, "path": "own", "image_size": 16}}).data

    def sensor(self, config: Config) -> Sensor:
        """What differs from the federation's way of reading."""
        own, common = vars(self.flags.over(Sensor.of(self._file_data()))), vars(Sensor.of(config.data))
        return Sensor(**{key: value for key, value in own.items() if value != common[key]})

    def labelling(self, config: Config) -> Config:
        """The federation's config, with the station's labels and its names for the classes."""
        written = dict(self._keys())
        own = {key.removeprefix("data."): written[key] for key in _FOR_OWN_LABELS[1:] if key in written}
        if self.labels:
            own["labels"] = str(self.labels)
        if self.encoding != config.data.encoding:
            own["encoding"] = self.encoding
        if aliases := written.get("data.aliases"):
            own["aliases"] = config.data.aliases | aliases if isinstance(aliases, dict) else aliases
        if not own:
            return config
        settings = config.model_dump(exclude_none=True)
        settings["data"] |= own
        return parse(settings)

    def require_effect(self, config: Config, *, has_own_images: bool) -> None:
        """A key that the station does not read may only repeat the plan."""
        planned, idle = changes.flat(config), []
        own_way = {f"data.{key}" for key, value in vars(self.sensor(config)).items() if value is not None}
        own = changes.flat(self.labelling(config))
        own_way |= {key for key in ("data.aliases", *_FOR_OWN_LABELS) if own[key] != planned[key]}
        own_way |= {"data.encoding"} if self.encoding not in (UTF_8, config.data.encoding) else set()
        if own_way and not has_own_images:
            idle.append(f"{', '.join(sorted(own_way))} would have no effect without --data.")
        elif "data.label_field" in own_way and not (self.labels and vector_files.is_vector_file(self.labels)):
            idle.append("data.label_field would have no effect without polygons or points in --labels.")
        elif "data.legend" in own_way and not self.labels and config.data.task != "segment":
            idle.append("data.legend would have no effect without --labels.")
        for key, value in () if self._is_federations else self._keys():
            agrees = bool(planned[key]) if key in _PATHS else value == planned.get(key)
            if key not in _READ and not agrees:
                idle.append(f"{key} would have no effect, as the coordinator decides it.{_CURES.get(key, '')}")
        if self._is_federations:
            fixed = changes.fixed(config).keys() - {*_READ, *_NOT_TOLD}
            stale = [key for key, value in self._keys() if key in fixed and value != planned[key]]
            idle += [f"{', '.join(stale)} has no effect, as the coordinator has another value."] if stale else []
        if idle and self._is_federations:
            log.warning("In this station's copy of the federation's config, %s", " ".join(idle))
        elif idle:
            raise InputError(f"In this station's config, {' '.join(idle)} A station reads only {', '.join(_READ)}.")
