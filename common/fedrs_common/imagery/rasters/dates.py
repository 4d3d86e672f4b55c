"""The day on which a scene was taken, from its tags or from its name."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path

# TIFFTAG_DATETIME is not among them, as it says when the file was written.
_TAGS = ("acquisitiondatetime", "acquisitiondate", "dateacquired", "sensingtime", "productstarttime", "datetime")
_YEAR = r"(?P<year>19[7-9]\d|20\d\d)"
_FORMS = [
    re.compile(form)
    for form in (
        rf"(?:L[CEMOT]\d{{7}}|(?<![A-Za-z])A|doy){_YEAR}(?P<of_year>\d{{3}})(?!\d)",  # Old Landsat names, and MODIS.
        rf"(?<!\d){_YEAR}(?P<of_year>\d{{3}})T\d{{6}}",  # HLS.
        rf"(?<!\d){_YEAR}(?P<mark>[-_.]?)(?P<month>\d\d)(?P=mark)(?P<day>\d\d)(?:T?\d{{6}})?(?!\d)",
        rf"(?<!\d){_YEAR}-(?P<month>\d\d)(?!-?\d)",
    )
]
_MIDDLE_OF_A_MONTH = 15
_FOLDERS_LOOKED_AT = 2

CURE = "Put the date in its name or its folder's, as in scene_2023-06-01.tif or 20230601/B04.tif"


def of(path: Path, tags: Mapping[str, str]) -> date | None:
    """Return the first date that its tags, its name or the names of its nearest folders have."""
    plain = {name.lower().replace("_", ""): text for name, text in tags.items()}
    names = path.absolute().parts[::-1][: 1 + _FOLDERS_LOOKED_AT]
    return next(filter(None, map(in_text, [*(plain.get(name, "") for name in _TAGS), *names])), None)


def in_text(text: str) -> date | None:
    return next((day for day, _ in _found(text)), None)


def without(text: str) -> str:
    """Return a name without its first date."""
    return next((text[: match.start("year")] + text[match.end() :] for _, match in _found(text)), text)


def _found(text: str) -> Iterator[tuple[date, re.Match[str]]]:
    for match in (match for form in _FORMS for match in form.finditer(text)):
        parts = {name: int(number) for name, number in match.groupdict().items() if number.isdecimal()}
        with suppress(ValueError):
            if "of_year" not in parts:
                yield date(parts["year"], parts["month"], parts.get("day", _MIDDLE_OF_A_MONTH)), match
            elif 1 <= parts["of_year"] <= 366:
                yield date(parts["year"], 1, 1) + timedelta(parts["of_year"] - 1), match
