"""A map's files, as release 1 wrote them."""

from collections.abc import Mapping


def has_unmarked_preview(tags: Mapping[str, str]) -> bool:
    """Release 1 put no mark in a map's preview. Its maps are those with no STRIDE among their tags."""
    return "FEDRS_FORMAT" in tags and "STRIDE" not in tags
