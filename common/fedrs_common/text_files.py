"""A user's text file, as editors and spreadsheets save it."""

import re
from pathlib import Path

from fedrs_common import limits
from fedrs_common.errors import InputError

# With more code pages to choose from, the few accents of a short table are often taken for another one's letters.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
# What a Cyrillic, Greek or Chinese word looks like in Windows-1252. Western words keep their accents apart.
_GARBLED = re.compile("[\xa1-\xff]{3,}")
_CURE = 'Save it again as UTF-8, which a spreadsheet calls "CSV UTF-8".'


def read_text(
    path: Path,
    limit: int = 128 * limits.MIB,
    kind: str = "a text file",
    if_too_large: str = "Check that it is the file you meant.",
) -> str:
    """Return the text of a file in UTF-8, UTF-16 or Windows-1252, without its BOM. `limit` is in bytes."""
    content = limits.read_at_most(path, limit, kind, if_too_large)
    if content.isascii() and b"\0" not in content:
        return content.decode()
    import chardet  # Its tables are large, and a station that reads only a plain config has no use for them.

    encoding = chardet.detect(content, max_bytes=limit, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
    try:
        text = content.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. {_CURE}") from None
    if encoding == "cp1252" and (garbled := _GARBLED.search(text)):
        raise InputError(f"{path} is not UTF-8, and as Windows-1252 it would read {garbled[0][:20]!r}. {_CURE}")
    return text
