"""When two class names are the same."""

import unicodedata


def class_key(name: str) -> str:
    """Ignore case, spaces, underscores, hyphens and Unicode form."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return "".join(character for character in folded if not character.isspace() and character not in "_-")
