"""Reading settings in layers, where a later layer wins, and writing them back as TOML."""

import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import tomli_w
from pydantic import ValidationError

from fedrs_common import limits, nesting, storage
from fedrs_common.complaints import explain
from fedrs_common.config.schema import FORMAT, Config
from fedrs_common.config.sections import SAMPLE
from fedrs_common.errors import InputError, suggestion
from fedrs_common.models.registry import is_hub_name
from fedrs_common.plugins import is_object
from fedrs_common.text_files import read_text

Layer: TypeAlias = dict[str, Any]

MAX_TOML_BYTES = limits.MIB

_PRESET_FILES = resources.files(__package__) / "presets"
PRESETS = sorted(file.name.removesuffix(".toml") for file in _PRESET_FILES.iterdir())
_PATH_KEYS = (
    ("data", "path"),
    ("data", "test_path"),
    ("data", "labels"),
    ("model", "weights"),
    ("model", "start_from"),
    ("stations", "contacts"),
)


def combined(
    *,
    base: Iterable[Layer] = (),
    preset: str | None = None,
    file: Path | None = None,
    data: str | None = None,
    assignments: Iterable[str] = (),
) -> Layer:
    """Combine the options that `fedrs run`, `simulate`, `demo` and `init` share, in this order."""
    layers = [*base, preset_layer(preset) if preset else {}, read(file) if file else {}]
    if data is not None:
        layers.append(_anchored({"data": {"path": data}}, Path.cwd()))
    layers += [_anchored(_assignment(text), Path.cwd()) for text in assignments]
    merged: Layer = {}
    for layer in layers:
        merged = _merge(merged, layer)
    return merged


def load(file: Path) -> Config:
    """Read a config as it stands. No folder of images is looked at."""
    return parse(read(file))


def parse(settings: Mapping[str, Any]) -> Config:
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        raise InputError(explain(error, Config)) from None


def require_sound_keys(settings: Mapping[str, Any]) -> None:
    """For a part of a config: refuse what is wrong whatever the rest says."""
    try:
        Config.model_validate(settings)
    except ValidationError as error:
        if complaint := explain(error, Config, within_keys=True):
            raise InputError(complaint) from None


def preset_layer(name: str) -> Layer:
    if name not in PRESETS:
        raise InputError(f"Unknown preset {name!r}.{suggestion(name, PRESETS)} There are: {', '.join(PRESETS)}.")
    return tomllib.loads((_PRESET_FILES / f"{name}.toml").read_text(encoding="utf-8"))


def read(file: Path) -> Layer:
    """Read a config file. The paths in it are relative to the file."""
    return _anchored(storage.versioned({"format": FORMAT, **read_toml(file)}, FORMAT, file), file.parent)


def read_toml(file: Path) -> Layer:
    try:
        return nesting.parse_toml(read_text(file, None, MAX_TOML_BYTES, "a TOML file"))
    except FileNotFoundError:
        raise InputError(f"There is no config file {file}. Check the path, or make one with `fedrs init`.") from None
    except nesting.TooDeepError as error:
        raise InputError(f"{file} cannot be read: {error}. Check that it is the file you meant.") from None
    except ValueError as error:  # TOMLDecodeError, or a number of thousands of digits.
        raise InputError(f"{file} is not valid TOML: {error}.") from None


def from_mapping(settings: Mapping[str, Any], folder: Path | None = None) -> Layer:
    """Take settings from Python, where a path may be a Path, a list a tuple and a number NumPy's.

    Paths are relative to `folder`.
    """

    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: plain(inner) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return [plain(inner) for inner in value]
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        return str(value) if isinstance(value, Path) else value

    return _anchored(plain(settings), folder or Path.cwd())


def to_toml(config: Config, home: Path | None = None) -> str:
    """Write every key that has a value, so that no later default can change the run.

    Paths inside `home` become relative, so that it can be moved.
    """
    layer = config.model_dump(exclude_none=True)
    layer = {name: content for name, content in layer.items() if content != {} or name == "algorithm"}
    for section, key in _paths(layer):
        if home is not None and Path(section[key]).is_relative_to(home.resolve()):
            section[key] = f"./{Path(section[key]).relative_to(home.resolve())}"
    return tomli_w.dumps({"format": FORMAT, **layer})


def _paths(layer: Layer) -> Iterator[tuple[Layer, str]]:
    for name, key in _PATH_KEYS:
        section = layer.get(name)
        if isinstance(section, dict) and isinstance(section.get(key), str) and section[key]:
            yield section, key


def _anchored(layer: Layer, folder: Path) -> Layer:
    for section, key in _paths(layer):
        value = section[key]
        path = folder / os.path.expanduser(value)  # noqa: PTH111 - Path.expanduser raises for an unknown user.
        on_hub = key == "weights" and is_hub_name(value) and not path.exists()
        if not on_hub and not is_object(value) and (key, value) != ("path", SAMPLE):
            section[key] = str(path.resolve())
    return layer


def _assignment(text: str) -> Layer:
    """Turn KEY=VALUE into a layer. VALUE is TOML if it can be, else text; left empty, it unsets the key."""
    key, equals, written = (part.strip() for part in text.partition("="))
    if not equals or not key:
        raise InputError(f"--set takes KEY=VALUE, such as training.rounds=20, and got {text!r}.")
    value: Any
    try:
        value = nesting.parse_toml(f"value = {written}")["value"]
    except ValueError as error:
        if isinstance(error, nesting.TooDeepError) and written.startswith(("[", "{")):
            raise InputError(f"The value of --set {key[:60]} cannot be read: {error}.") from None
        value = written or None
    if tuple(key.split(".")) in _PATH_KEYS and written and not isinstance(value, str):
        value = written  # A folder may be called 2750.
    return nested(key, value)


def nested(key: str, value: Any) -> Layer:
    try:
        nesting.require_few_parts(key)
    except nesting.TooDeepError as error:
        raise InputError(f"The key {key[:60]}... cannot be read: {error}.") from None
    for part in reversed(key.split(".")):
        value = {part: value}
    return dict(value)


def _merge(lower: Layer, upper: Layer) -> Layer:
    merged = dict(lower)
    for key, value in upper.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict):
            below = merged.get(key)
            merged[key] = _merge(below if isinstance(below, dict) else {}, value)
        else:
            merged[key] = value
    return merged
