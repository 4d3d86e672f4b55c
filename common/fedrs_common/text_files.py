"""A user's text, which is in UTF-8 unless `data.encoding` names another encoding."""

from contextlib import suppress
from pathlib import Path

from fedrs_common import limits
from fedrs_common.errors import InputError, quoted

UTF_8 = "utf-8"


def checked_encoding(name: str) -> str:
    """Return the name if it is that of a text encoding, and raise ValueError if not."""
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"{quoted(name)} is no text encoding. Name one such as utf-8, cp1250 or utf-16") from None
    return name


def read_text(
    path: Path, encoding: str | None, limit: int, kind: str, if_too_large: str = "Check that it is the file you meant."
) -> str:
    """Return a file's text, without a BOM. `encoding` is `data.encoding`, or None where that key does not apply."""
    content = limits.read_at_most(path, limit, kind, if_too_large)
    with suppress(UnicodeError):
        text = content.decode(encoding or UTF_8).removeprefix("\ufeff")
        if "\0" not in text.rstrip("\0"):  # UTF-16 decodes under most encodings, with a NUL beside each letter.
            return text
    if encoding is None:
        raise InputError(f"{path} is not text in UTF-8. Save it again as UTF-8.")
    raise other_encoding(path, encoding, 'UTF-8, which a spreadsheet calls "CSV UTF-8"')


def other_encoding(path: Path, encoding: str, saved_as: str) -> InputError:
    """Return the error for a file that is not in `data.encoding`."""
    return InputError(
        f"{path} is not text in {encoding.upper()}. Name its encoding in data.encoding (--encoding for a station "
        f"or a command), such as cp1252, cp1250 or utf-16. Or name none, and save it again as {saved_as}."
    )
