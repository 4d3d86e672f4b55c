"""When two class names are the same, and which comes first."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from decimal import Decimal

_GAP = re.compile(r"[\s_-]+")
# Left to Unicode's compatibility forms, 10² would be 102.
_RAISED_AFTER_DIGIT = re.compile("(?<=[0-9])(?=[\xb2\xb3\xb9\u2070-\u2089])")
# A hyphen after a letter or digit is no minus sign, and 1.2.3 is no decimal.
_NUMBER = re.compile(r"((?:(?<![^\W_])[-\u2212])?(?:(?<![\d.])\d+\.\d+(?!\.?\d)|\d+))")


def class_key(name: str) -> str:
    """Ignore case, Unicode form, and the spaces, underscores and hyphens that only part words."""
    return _GAP.sub(_meaning, _folded(_RAISED_AFTER_DIGIT.sub("^", name)).strip())


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _meaning(gap: re.Match[str]) -> str:
    """What a gap says: that two numbers are two, as in 1-1, or a sign, as in -1 and C-."""
    text, before, after = gap[0], gap.string[: gap.start()][-1:], gap.string[gap.end() :][:1]
    if not before or not after:
        return "-" * text.count("-")
    parts_numbers = before.isdecimal() and after.isdecimal()
    only_joins = text == "-" and (before.isalnum() or before in "%)")
    is_minus = text.endswith("-") and after.isdecimal() and not only_joins
    return "_" * parts_numbers + "-" * is_minus


def class_keys(classes: Iterable[str], aliases: Mapping[str, str]) -> dict[str, str]:
    """The class for the key of each accepted name."""
    own = {class_key(name): name for name in classes}
    return {class_key(alias): own.get(class_key(name), name) for alias, name in aliases.items()} | own


def natural(name: str) -> tuple[list[tuple[str, Decimal]], str]:
    """A sort key that puts -1 before 0.5, 2 and 10. Text keeps the order that `sorted` gives it."""
    parts: list[tuple[str, Decimal]] = []
    for place, piece in enumerate(_NUMBER.split(name)):
        is_number = place % 2
        parts += [("0", Decimal(piece.replace("\u2212", "-")))] if is_number else [(c, Decimal()) for c in piece]
    return parts, name
