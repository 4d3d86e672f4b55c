"""The failures that are reported as a message and not as a traceback."""

import difflib
from collections.abc import Iterable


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


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" if one of `known` is close to `word`, and "" otherwise."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
