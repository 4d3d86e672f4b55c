"""Finding an algorithm or a model by name, among those built in and those installed as entry points."""

from collections.abc import Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from fedrs_common.errors import InputError, suggestion


class Registry:
    """Names and where to import them from. Nothing is imported until it is asked for."""

    def __init__(self, noun: str, built_in: Mapping[str, str], *, also: str = "") -> None:
        self._noun = noun
        self._group = f"fedrs.{noun}s"
        self._built_in = built_in
        self._also = also
        self._found: dict[str, EntryPoint] = {}
        """Listing entry points reads every installed package's metadata, which takes as long as a small round."""

    def find(self, name: str) -> EntryPoint:
        if name in self._built_in:
            return EntryPoint(name, self._built_in[name], self._group)
        if name not in self._found:
            self._found[name] = self._installed(name)
        return self._found[name]

    def _installed(self, name: str) -> EntryPoint:
        installed = entry_points(group=self._group)
        if name in installed.names:
            return installed[name]
        known = [*self._built_in, *sorted(installed.names)]
        raise InputError(
            f"Unknown {self._noun} {name!r}.{suggestion(name, known)} "
            f"The {self._noun}s installed here are: {', '.join(known)}{self._also}."
        )

    def load(self, name: str) -> Any:
        entry = self.find(name)
        try:
            return entry.load()
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"The {self._noun} {name!r} cannot be loaded from {entry.value}: {error}. Reinstall its package."
            ) from error
