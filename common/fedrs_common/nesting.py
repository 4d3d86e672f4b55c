"""Parsing JSON, TOML and XML, under one limit on how deeply they may nest."""

import json
import re
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

DEEPEST = 32
"""Far more than any sound file has, and far less than would exhaust the stack of code that walks it."""
MAX_FILE_BYTES = 256 * 2**20

# A string that never ends is matched to the end of its line or of the text, so nothing is scanned twice.
_TOML_STRINGS_AND_COMMENTS = re.compile(
    r'''"""(?:[^"\\]|\\.|"(?!""))*+"{0,5}|"(?:[^"\\\n]|\\.)*+"?'''
    r"""|'''(?:[^']|'(?!''))*+'{0,5}|'[^'\n]*+'?"""
    r"|#[^\n]*+",
    re.DOTALL,
)


class TooDeepError(ValueError):
    def __init__(self) -> None:
        super().__init__(f"it nests too deeply, past the limit of {DEEPEST} levels")


def parse_json(text: str | bytes) -> Any:
    """Return the content, or raise ValueError."""
    return _shallow(json.loads, text)


def read_json(path: Path) -> Any:
    return parse_json(content(path))


def parse_toml(text: str) -> dict[str, Any]:
    """Return the content, or raise ValueError. A key's parts are counted first, as parsing takes their square."""
    for key_or_value in re.split(r"[=,\n]", _TOML_STRINGS_AND_COMMENTS.sub("", text)):
        require_few_parts(key_or_value)
    return dict(_shallow(tomllib.loads, text))


def require_few_parts(dotted_key: str) -> None:
    if dotted_key.count(".") >= DEEPEST:
        raise TooDeepError


def read_xml(path: Path) -> Element:
    """Return the root, or raise ValueError."""
    try:
        root: Element = _shallow(ElementTree.fromstring, content(path))
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(error) from error
    return root


def content(path: Path) -> bytes:
    """Return the bytes of a file that is to be parsed, or raise ValueError."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is past the limit of {MAX_FILE_BYTES >> 20} MiB")
    return path.read_bytes()


def _shallow(parse: Callable[[Any], Any], text: str | bytes) -> Any:
    try:
        parsed = parse(text)
    except RecursionError:
        raise TooDeepError from None
    level = _containers([parsed])
    for _ in range(DEEPEST):
        level = _containers(inner for outer in level for inner in (outer.values() if type(outer) is dict else outer))
    if level:
        raise TooDeepError
    return parsed


def _containers(values: Iterable[Any]) -> list[Any]:
    return [value for value in values if type(value) in (dict, list, Element)]
