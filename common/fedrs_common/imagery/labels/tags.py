"""Telling several tags in one label from one name of several words.

No single label shows the difference: "forest road" may be either. The labels of a whole archive mostly do, since tags
recur in changing company, and the words of names do not.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping

from fedrs_common.imagery.labels import roles
from fedrs_common.names import class_key

Tags = tuple[str, ...]

_LIST = re.compile(r"\[(.*)\]|\{(.*)\}|c?\((.*)\)")
_QUOTED = re.compile(r"'([^']*)'|\"([^\"]*)\"")
_NUMBERS = re.compile(r"\d+([ ,]+\d+)*")
_NEVER_IN_A_NAME = re.compile(r"[;|\t]|(?<=[^\W\d]),(?=[^\W\d])")
_PUNCTUATION = re.compile(r"[;|\t,+&/:]")
_SPACE = re.compile(r"\s+")
_JOINER = re.compile(r"(?<=[^\W\d_])[_-](?=[^\W\d_])")
# These qualify or join other words, and are no tags.
_PARTS_OF_NAMES = roles.vocabulary(
    "and or of to with without non no not dense sparse medium low high mixed open closed light heavy small large "
    "young old new natural artificial permanent annual deciduous evergreen irrigated wet dry shallow deep"
)


def in_cells(
    labels: Collection[str], class_keys: Collection[str], heading: str = "", *, are_expected: bool = False
) -> dict[str, Tags]:
    """The tags of each distinct label of a table. `heading` is their column's. A class's name is always one tag.

    If several `are_expected`, as the task says, less evidence will do.
    """
    found: dict[str, Tags] = {label: (label,) for label in labels}
    unknown = [label for label in labels if class_key(label) not in class_keys and not roles.names_no_label(label)]
    # Intervals such as [0, 5] come with (5, 10], so a list without quotes must have only lists for company.
    all_lists = all(map(_LIST.fullmatch, unknown))
    lists = {label: _listed(label) for label in unknown if _LIST.fullmatch(label) and (all_lists or "'" in label)}
    if lists:
        return found | lists
    if all(map(_NUMBERS.fullmatch, unknown)):
        return found | _parted(unknown, re.compile("[ ,]"))
    if any(map(_NEVER_IN_A_NAME.search, unknown)) or (are_expected and any("," in label for label in unknown)):
        return found | _parted(unknown, re.compile(r"[;|\t,]"))
    alone = {*map(class_key, labels), *class_keys}
    for separator in (_PUNCTUATION, _SPACE) if are_expected else ():
        split = _split(unknown, separator)
        if split and all(class_key(part) in class_keys for parts in split.values() for part in parts):
            return found | split | _repeated(unknown, separator)
    heading = "tags" if are_expected else heading
    for separator, is_announced in (
        (_PUNCTUATION, heading.endswith("s") and not heading.endswith("ss")),
        (_SPACE, heading.endswith("tags")),
        (_JOINER, False),
    ):
        if _are_tags(split := _split(unknown, separator), alone, separator, is_announced):
            return found | split | _repeated(unknown, separator)
    return found


def in_folder_names(
    names: Collection[str], class_keys: Collection[str], *, are_expected: bool = False
) -> dict[str, Tags]:
    """Only punctuation counts here, since people name folders in words."""
    split = _split([name for name in names if class_key(name) not in class_keys], _PUNCTUATION)
    are_tags = are_expected or _are_tags(split, {*map(class_key, names), *class_keys}, _PUNCTUATION, is_announced=False)
    return {name: (name,) for name in names} | (split if are_tags else {})


def _listed(label: str) -> Tags:
    inside = label.removeprefix("c")[1:-1]
    if quoted := _QUOTED.findall(inside):
        return _distinct([single or double for single, double in quoted])
    return _distinct(re.split("[ ,]" if _NUMBERS.fullmatch(inside) else "[,;|]", inside))


def _parted(labels: Collection[str], separator: re.Pattern[str]) -> dict[str, Tags]:
    """For a separator that is certain. A label that repeats its one tag, or ends in a separator, is that tag."""
    return {label: _distinct(separator.split(label)) for label in labels}


def _split(labels: Collection[str], separator: re.Pattern[str]) -> dict[str, Tags]:
    """Those that hold more than one tag."""
    return {label: parts for label, parts in _parted(labels, separator).items() if len(parts) > 1}


def _repeated(labels: Collection[str], separator: re.Pattern[str]) -> dict[str, Tags]:
    """Those that hold one tag twice. A name such as "A+" does not."""
    single = {label: parts for label, parts in _parted(labels, separator).items() if len(parts) == 1}
    return {label: parts for label, parts in single.items() if label.count(parts[0]) > 1}


def _distinct(parts: list[str]) -> Tags:
    return tuple(dict.fromkeys(filter(None, map(str.strip, parts))))


def _reads_as_a_name(parts: Tags) -> bool:
    """Tags are written alike, and a name such as "Industrial, commercial" has its capital only at the start."""
    has_one_capital = parts[0].istitle() and all(part.islower() for part in parts[1:])
    return has_one_capital or not _PARTS_OF_NAMES.isdisjoint(map(class_key, parts))


def _are_tags(split: Mapping[str, Tags], alone: set[str], separator: re.Pattern[str], is_announced: bool) -> bool:
    """`alone` has the keys of whole labels. `is_announced` says that the column's heading promises several."""
    every = {tuple(map(class_key, parts)) for parts in split.values()}
    groups = {tuple(map(class_key, parts)) for parts in split.values() if not _reads_as_a_name(parts)}
    if separator is _PUNCTUATION and any(alone.issuperset(parts) for parts in groups):
        return True
    uses = Counter(part for parts in every for part in parts)
    recurring = [parts for parts in groups if all(uses[part] > 1 or part in alone for part in parts)]
    # Dense and sparse forest and scrub recur too, but always two at a time and in that order.
    shortened = {(*parts[:place], *parts[place + 1 :]) for parts in groups for place in range(len(parts))}
    is_nested = not every.isdisjoint(shortened) or any(not alone.isdisjoint(parts) for parts in groups)
    changes_place = not {parts[0] for parts in groups}.isdisjoint(parts[-1] for parts in groups)
    enough = max(len(every) / 2, 2 if separator is _JOINER else 1)
    return (is_nested or changes_place) and (is_announced or len(recurring) >= enough)
