"""An algorithm, a backbone or a rule that is passed in: the name by which a config knows it, and its settings."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic_core import PydanticSerializationError

from fedrs_common import algorithms, plugins
from fedrs_common.algorithms import Algorithm
from fedrs_common.config import own_code
from fedrs_common.config.layers import Layer
from fedrs_common.errors import InputError


@contextmanager
def named(noun: str, thing: object) -> Iterator[list[Layer]]:
    """Yield the layers that name `thing` in a config. Inside the block, that name loads it."""
    section, key = own_code.KEYS[noun]
    if isinstance(thing, str):
        yield [{section: {key: thing}}]
        return
    kind = type(thing) if isinstance(thing, Algorithm) else thing
    name = _name(kind)
    with plugins.lent(noun, name, kind):
        layers: list[Layer] = [{section: {key: name}}]
        if isinstance(thing, Algorithm):  # It has all its settings, so none of a preset's is left.
            layers += [{"algorithm": None}, {"algorithm": _settings(thing, name)}]
        yield layers


def _name(kind: object) -> str:
    title = getattr(kind, "__name__", type(kind).__name__).strip("<>")
    built_in = {place: name for name, place in algorithms.BUILT_IN.items()}
    return built_in.get(f"{getattr(kind, '__module__', '')}:{title}", f"<{title}>")


def _settings(algorithm: Algorithm, name: str) -> Layer:
    """Return an algorithm's settings. A run makes it anew from them, so they must give an equal one."""
    try:
        settings = algorithm.spelled_out()
        if algorithms.create(name, settings) == algorithm:
            return settings
    except (PydanticSerializationError, InputError):
        pass
    raise InputError(
        f"The settings of {name} cannot be kept in a config. Give it only fields of numbers, text and lists of them, "
        "and None only where that is the default."
    )
