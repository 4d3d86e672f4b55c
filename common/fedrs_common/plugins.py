"""Finding an algorithm, a model or a rule by name: built in, installed as an entry point, or the user's own.

A name may come from a coordinator or from a file, so `module:Name` is imported only once `admit` has been told of it.
"""

import importlib
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from fedrs_common.errors import InputError, suggestion

_admitted: set[str] = set()
_lent: dict[tuple[str, str], Any] = {}


def is_reference(name: str) -> bool:
    return re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", name) is not None and not name.startswith("timm:")


def is_object(name: str) -> bool:
    """Whether it stands for something that was passed to `fedrs.simulate`."""
    return name.startswith("<") and name.endswith(">")


def is_own(name: str) -> bool:
    return is_reference(name) or is_object(name)


def admit(name: str, *folders: Path) -> None:
    """Allow a `module:Name` that this process's own operator has given. The module may be in one of `folders`."""
    if not is_reference(name):
        raise InputError(f"{name!r} is not of the form module:Name. For `class Net` in nets.py, write nets:Net.")
    _admitted.add(name)
    sys.path += [folder for folder in map(str, map(Path.resolve, (Path(), *folders))) if folder not in sys.path]
    importlib.invalidate_caches()


@contextmanager
def lent(noun: str, name: str, thing: object) -> Iterator[None]:
    """For a while, `name` means `thing`."""
    before = dict(_lent)
    _lent[noun, name] = thing
    try:
        yield
    finally:
        _lent.clear()
        _lent.update(before)


def is_withheld(noun: str, name: str) -> bool:
    """Whether it is somebody's own code, which this process has not been given."""
    return is_own(name) and name not in _admitted and (noun, name) not in _lent


def require_given(noun: str, name: str) -> None:
    if not is_withheld(noun, name):
        return
    if is_object(name):
        raise InputError(
            f"The {noun} {name} was a Python object, and no file holds its code. Pass it again as `{noun}=`, "
            "or put it in a module and name it as module:Name."
        )
    raise InputError(
        f"The {noun} {name} is code that was not named on this machine, so it is not imported. "
        f"If you have that module and trust it, give --plugin {name}"
    )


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
        if is_own(name):
            require_given(self._noun, name)
            return EntryPoint(name, name, self._group)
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
            f"The {self._noun}s installed here are: {', '.join(known)}{self._also}. Name your own as module:Name."
        )

    def load(self, name: str) -> Any:
        if (self._noun, name) in _lent:
            return _lent[self._noun, name]
        entry = self.find(name)
        try:
            return entry.load()
        except (ImportError, AttributeError) as error:
            if is_reference(name):
                raise InputError(
                    f"The {self._noun} {name} cannot be loaded: {error}. Name a module, without .py, that is "
                    "installed, in the working folder, or beside the config or the study."
                ) from error
            raise InputError(
                f"The {self._noun} {name!r} cannot be loaded from {entry.value}: {error}. Reinstall its package."
            ) from error
