"""The failures that are reported as a message and not as a traceback."""

import difflib
import re
from collections.abc import Iterable

# An escaped backslash is matched too, so that the text after it is not taken for an escape.
_ESCAPED_SPELLING = re.compile(r"\\\\|\\u(200c|200d|3000)")


class FedrsError(Exception):
    """A failure that fedrs can explain. Commands exit with status 1."""

    exit_status = 1


class InputError(FedrsError):
    """Something that the user gave cannot be used. Commands exit with status 2."""

    exit_status = 2


class ImpossibleError(FedrsError):
    """No sound station could have given this answer, and the one that did would give it again."""


class DamagedFileError(InputError):
    """A stored file is cut short, or is not as it was written."""

    def __init__(self, source: object, problem: object) -> None:
        self.problem = str(problem).rstrip(".")
        super().__init__(f"{source} is damaged ({self.problem}). Restore it from a copy.")


def quoted(typed: object) -> str:
    """As `repr`, but joiners and wide spaces stay: Persian, Indic and Japanese names are spelt with them."""
    return _ESCAPED_SPELLING.sub(lambda found: chr(int(found[1], 16)) if found[1] else found[0], repr(typed))


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" if one of `known` is close to `word`, and "" otherwise."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {quoted(nearest[0])}?" if nearest else ""
