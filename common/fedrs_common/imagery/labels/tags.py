"""Parting a label into its tags.

Lists and semicolons always part tags. Spaces and other marks occur in names too, so they count only where they join
known classes: those that `data.classes` lists, and those that stand alone elsewhere in the archive.
"""

import re
from collections.abc import Collection, Mapping

from fedrs_common.imagery.labels import roles
from fedrs_common.names import class_key

Tags = tuple[str, ...]

_LIST = re.compile(r"\[(.*)\]|\{(.*)\}|c?\((.*)\)")
_QUOTED = re.compile(r"'([^']*)'|\"([^\"]*)\"")
_NUMBERS = re.compile(r"\d+([ ,]+\d+)*")
_COMMA_BETWEEN_LETTERS = re.compile(r"[^\W\d],[^\W\d]")
_NEVER_IN_A_NAME = ";|\t"
_SIGNS = "+&/:"


class AmbiguousTagsError(ValueError):
    """Nothing says whether the label, which is the argument, is one tag or several."""


def in_cells(
    labels: Collection[str],
    class_keys: Collection[str],
    *,
    multilabel: bool = False,
    headed_tags: bool = False,
    cell_for_each: bool = False,
) -> dict[str, Tags]:
    """Return the tags of each distinct label of a table. A listed class is always one tag.

    `multilabel` is the task. A column that is `headed_tags` parts them by spaces if by nothing else. `cell_for_each`
    says that the table gives an image several labels in several rows or columns, and so need not part its cells.
    """
    whole: dict[str, Tags] = {label: (label,) for label in labels}
    names = [label for label in labels if class_key(label) not in class_keys and not roles.names_no_label(label)]
    # Intervals such as [0, 5] come with (5, 10], so a list without quotes must have only lists for company.
    all_lists = all(map(_LIST.fullmatch, names))
    if lists := {name: _listed(name) for name in names if _LIST.fullmatch(name) and (all_lists or "'" in name)}:
        return whole | lists
    if all(map(_NUMBERS.fullmatch, names)):
        return whole | {name: _parted(name, " ,") for name in names}
    must_part = multilabel and not cell_for_each
    known = {*class_keys, *(class_key(tag) for label in labels for tag in _parted(label, _NEVER_IN_A_NAME))}
    marks = _NEVER_IN_A_NAME if any(mark in name for name in names for mark in _NEVER_IN_A_NAME) else ""
    if at_commas := _several(names, ","):
        is_tight = any(map(_COMMA_BETWEEN_LETTERS.search, names))
        marks += "," if is_tight or _joins(at_commas, known) or (must_part and not marks) else ""
    if marks:
        return whole | {name: _parted(name, marks) for name in names}
    if _joins(at_signs := _several(names, _SIGNS), known):
        return whole | at_signs
    at_spaces = {name: words for name in names if len(words := _words(name, class_keys)) > 1}
    if multilabel and not (at_spaces or at_signs):  # Only listed classes show that forest_road is two.
        at_joiners = {name: _words(re.sub("[_-]", " ", name), class_keys) for name in names}
        return whole | (at_joiners if _joins(at_joiners, class_keys) else {})
    if headed_tags or (not cell_for_each and _joins(at_spaces, known)):
        return whole | at_spaces
    for name, parts in sorted((at_spaces | at_signs).items()) if must_part else ():
        if not class_keys or any(class_key(part) in class_keys for part in parts):
            raise AmbiguousTagsError(name)
    return whole


def in_folder_names(
    names: Collection[str], class_keys: Collection[str], *, multilabel: bool = False
) -> dict[str, Tags]:
    """Return the tags of each name. Spaces part none, since people name folders in words."""
    parted = _several([name for name in names if class_key(name) not in class_keys], f"{_NEVER_IN_A_NAME},{_SIGNS}")
    are_tags = multilabel or _joins(parted, {*map(class_key, names), *class_keys})
    return {name: (name,) for name in names} | (parted if are_tags else {})


def _listed(label: str) -> Tags:
    inside = label.removeprefix("c")[1:-1]
    if in_quotes := _QUOTED.findall(inside):
        return _distinct([single or double for single, double in in_quotes])
    return _parted(inside, " ," if _NUMBERS.fullmatch(inside) else ",;|")


def _parted(label: str, marks: str) -> Tags:
    return _distinct(re.split(f"[{marks}]", label))


def _distinct(parts: list[str]) -> Tags:
    return tuple(dict.fromkeys(filter(None, map(str.strip, parts))))


def _several(labels: Collection[str], marks: str) -> dict[str, Tags]:
    """Return the parts of the labels that have a mark between two words. A name such as "A+" has none."""
    return {label: _parted(label, marks) for label in labels if re.search(f"[^{marks}][{marks}]+[^{marks}]", label)}


def _words(label: str, class_keys: Collection[str]) -> Tags:
    """Part a label at its spaces, except within a listed class."""
    words, parts = label.split(), []
    while words:
        length = next((n for n in range(len(words), 1, -1) if class_key(" ".join(words[:n])) in class_keys), 1)
        parts.append(" ".join(words[:length]))
        del words[:length]
    return _distinct(parts)


def _joins(parted: Mapping[str, Tags], known: Collection[str]) -> bool:
    return any(all(class_key(part) in known for part in parts) for parts in parted.values())
