"""Limits on what users give that come from the arithmetic or from memory, and not from what is sensible."""

from pathlib import Path
from typing import Any

from pydantic import AfterValidator

from fedrs_common.errors import InputError

MIB = 1024 * 1024
LARGEST_FLOAT32 = 3.4e38
MOST_DIGITS = 4300
"""Python refuses to print a longer integer."""
_ENDLESS = 10**MOST_DIGITS


def at_most(limit: float) -> AfterValidator:
    """Like `Field(le=limit)`, whose message would spell out every digit of the limit."""

    def checked(value: float) -> float:
        if value > limit:
            raise ValueError(f"it may be at most {limit:g}. Lower it")
        return value

    return AfterValidator(checked)


def refuse_endless_integers(value: Any, key: str = "") -> None:
    if isinstance(value, dict):
        for name, inner in value.items():
            refuse_endless_integers(inner, f"{key}.{name}" if key else name)
    elif isinstance(value, list):
        for inner in value:
            refuse_endless_integers(inner, key)
    elif isinstance(value, int) and abs(value) >= _ENDLESS:
        raise ValueError(f"{key} has more than {MOST_DIGITS} digits. Lower it")


def read_at_most(path: Path, limit: int, kind: str, cure: str) -> bytes:
    with path.open("rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise InputError(f"{path} is past {kind}'s limit of {limit // MIB} MiB. {cure}")
    return content
