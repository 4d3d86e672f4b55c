"""Whether two configs describe the same run, as the marks on their fields say."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pydantic.fields import FieldInfo

from fedrs_common.config.marks import MayChange
from fedrs_common.config.schema import Config
from fedrs_common.config.sections import SAMPLE, Section
from fedrs_common.errors import quoted
from fedrs_common.models.registry import is_hub_name
from fedrs_common.plugins import is_object


class _Setting(NamedTuple):
    key: str
    value: Any
    field: FieldInfo


def _settings(section: Section, prefix: str = "") -> Iterator[_Setting]:
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if isinstance(value, Section):
            yield from _settings(value, f"{name}.")
        elif name == "algorithm" and not prefix:
            yield from (_Setting(f"{name}.{key}", inner, field) for key, inner in value.items())
        else:
            yield _Setting(prefix + name, value, field)


def flat(config: Config) -> dict[str, Any]:
    return {setting.key: setting.value for setting in _settings(config)}


def binding(config: Config) -> dict[str, Any]:
    """The settings that can shape a station's answer."""
    return {s.key: s.value for s in _settings(config) if MayChange.FREELY not in s.field.metadata}


def fixed(config: Config) -> dict[str, Any]:
    """The settings that never change in a run."""
    return {s.key: s.value for s in _settings(config) if not any(isinstance(m, MayChange) for m in s.field.metadata)}


def differences(stored: Config, given: Config) -> list[str]:
    """Describe each change that would make `given` another run than `stored`."""
    before, after = flat(stored), flat(given)
    marks = {setting.key: setting.field.metadata for setting in _settings(stored)}
    return [
        f"{key} was {quoted(before.get(key))} and is now {quoted(after.get(key))}"
        for key in sorted(before.keys() | after.keys())
        if not _is_allowed(before.get(key), after.get(key), marks.get(key, []), stored)
    ]


def _is_allowed(old: Any, new: Any, marks: list[Any], stored: Config) -> bool:
    if old == new or MayChange.FREELY in marks:
        return True
    if MayChange.BY_MOVING in marks and old and new and SAMPLE not in (old, new):
        if is_object(old) or is_object(new):
            return False
        return not is_hub_name(old) and not Path(old).exists()
    return MayChange.BY_ADDING in marks and _only_adds(old, new, stored)


def _only_adds(old: Any, new: Any, stored: Config) -> bool:
    if isinstance(old, dict):
        return bool(old.items() <= new.items())
    if isinstance(old, list):
        return stored.admits_more_classes and set(old) < set(new)
    return stored.admits_more_stations and bool(new > old)
