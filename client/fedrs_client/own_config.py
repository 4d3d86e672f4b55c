"""What a station's operator has said in its config file and its options, and the keys there that have no effect."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from fedrs_common import coarse
from fedrs_common.config import Config, changes, parse
from fedrs_common.config.layers import Layer, require_sound_keys
from fedrs_common.errors import InputError
from fedrs_common.imagery.labels.chips import vector_files
from fedrs_common.imagery.sensor import Sensor
from fedrs_common.text_files import UTF_8

log = logging.getLogger(__name__)

_FOR_PIXELS = ("data.bands", "data.scale", "data.nodata", "data.cloud_band", "data.cloud_values")
_FOR_LABELS = ("data.aliases", "data.labels", "data.label_field", "data.background", "data.legend", "data.encoding")
_READ = (*_FOR_PIXELS, *_FOR_LABELS, "network.coordinator", "network.data_server", "model.weights")
_PATHS = ("data.path", "data.test_path")
_NOT_IN_THE_PLAN = {"model.pretrained", "stations.train_s"}
_NO_ENCODING_GIVEN = ("data.encoding", UTF_8)
_CURES = {"data.path": " Its images are given with --data.", "data.band_count": " Its bands are given in data.bands."}


@dataclass(frozen=True)
class OwnConfig:
    """A station's settings. A file that sets stations.count is the federation's, and any other is the station's."""

    written: Mapping[str, Any] = field(default_factory=dict)
    """The file's values by their dotted keys."""
    own_sensor: Sensor = field(default_factory=Sensor)
    labels: Path | None = None
    encoding: str = UTF_8
    data_server: str | None = None

    @classmethod
    def checked(cls, settings: Layer, flags: Sensor, labels: Path | None = None, encoding: str | None = None) -> Self:
        """Lay the options over the file, and refuse what is wrong under any plan."""
        written = {name: value for name, value in settings.items() if not isinstance(value, dict)}
        written |= {f"{name}.{k}": v for name in settings if name not in written for k, v in settings[name].items()}
        if "stations.count" in written:
            written.pop("data.labels", None)  # They lie over the federation's scenes.
            written.pop("network.data_server", None)  # The address that the coordinator names is newer.
        else:
            require_sound_keys(settings)
        reading = _of_data(written, *_FOR_PIXELS, "data.encoding")
        data = parse({"data": {**reading, "path": "own", "image_size": 16}}).data
        labels = labels or (Path(written["data.labels"]) if "data.labels" in written else None)
        sensor = flags.over(Sensor.of(data))
        return cls(written, sensor, labels, encoding or data.encoding, written.get("network.data_server"))

    @property
    def is_federations(self) -> bool:
        return "stations.count" in self.written

    def sensor(self, config: Config) -> Sensor:
        """Return what differs from the federation's way of reading pixels."""
        common = vars(Sensor.of(config.data))
        return Sensor(**{key: value for key, value in vars(self.own_sensor).items() if value != common[key]})

    def labelling(self, config: Config) -> Config:
        """Return the federation's config with the station's labels, encoding, clouds and names for the classes."""
        own = _of_data(self.written, *_FOR_LABELS)
        own |= {"labels": self.labels and str(self.labels), "encoding": self.encoding}
        own |= self.own_sensor.cloud_keys
        if isinstance(own.get("aliases"), dict):
            own["aliases"] = config.data.aliases | own["aliases"]
        settings = config.model_dump()
        settings["data"] |= own
        labelling, common = parse(settings), config.data.coarse_labels
        lists = {name: group for name, group in labelling.data.coarse_labels.items() if name not in common}
        coarse.require_apart(lists, "this station's data.aliases")
        return labelling

    def require_effect(self, config: Config, *, has_own_images: bool) -> None:
        """Refuse keys that would have no effect. The federation's file may just be old, so there they are warned of."""
        planned, idle = changes.flat(config), list(self._idle_ways_of_reading(config, has_own_images))
        compared = changes.fixed(config).keys() - _NOT_IN_THE_PLAN if self.is_federations else self.written
        for key, value in self.written.items():
            repeats_plan = bool(planned[key]) if key in _PATHS else value == planned.get(key)
            if key in compared and key not in _READ and not repeats_plan:
                idle.append(f"{key} would have no effect, as the coordinator decides it.{_CURES.get(key, '')}")
        if idle and self.is_federations:
            log.warning("In this station's copy of the federation's config, %s", " ".join(idle))
        elif idle:
            raise InputError(f"In this station's config, {' '.join(idle)} A station reads only {', '.join(_READ)}.")

    def _idle_ways_of_reading(self, config: Config, has_own_images: bool) -> Iterator[str]:
        planned, own = changes.flat(config), changes.flat(self.labelling(config))
        unlike = [key for key in _FOR_LABELS if own[key] != planned[key] and (key, own[key]) != _NO_ENCODING_GIVEN]
        unlike += [key for key, value in zip(_FOR_PIXELS, vars(self.sensor(config)).values(), strict=False) if value]
        has_fields = config.data.columns or (self.labels and vector_files.is_vector_file(self.labels))
        if unlike and not has_own_images:
            yield f"{', '.join(unlike)} would have no effect without --data."
        elif (keys := [key for key in unlike if key in ("data.label_field", "data.background")]) and not has_fields:
            yield f"{keys[0]} would have no effect without polygons or points in --labels."
        elif "data.legend" in unlike and not self.labels and config.data.task != "segment":
            yield "data.legend would have no effect without --labels."


def _of_data(written: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key.removeprefix("data."): written[key] for key in keys if key in written}
