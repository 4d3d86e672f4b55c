"""Coarse labels, each of which stands for one of several classes without saying which.

A station reads such a label as the first of its classes, and tells the coordinator which classes it has joined so.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import combinations
from typing import TypeAlias

import numpy as np

from fedrs_common.errors import InputError, quoted
from fedrs_common.names import class_key
from fedrs_common.tensors import Array

Group: TypeAlias = tuple[str, ...]
"""The classes of one coarse label, in the order of their keys."""
Groups: TypeAlias = tuple[Group, ...]
"""The groups of one station, in order. Stations with the same share a sum."""


def group_of(classes: Iterable[str]) -> Group:
    return tuple(name for _, name in sorted({class_key(name): name for name in classes}.items()))


def groups_of(labels: Mapping[str, Group]) -> Groups:
    return tuple(sorted(set(labels.values())))


def in_use(
    labels: Mapping[str, Group], written: Collection[str], keys: Mapping[str, str], whose: object
) -> dict[str, Group]:
    """Return the coarse labels among the `written` ones, if no class is in two. `keys` gives each name's class."""
    written_keys = set(map(class_key, written))
    used = {name: group for name, group in labels.items() if class_key(name) in written_keys}
    others = keys.keys() - map(class_key, used)
    fine = {name: (keys[class_key(name)],) for name in written if class_key(name) in others}
    require_apart({**used, **fine}, whose)
    return used


def require_apart(labels: Mapping[str, Group], whose: object) -> None:
    for (one, first), (other, second) in combinations(sorted(labels.items()), 2):
        if first != second and (shared := sorted(set(first) & set(second))):
            raise InputError(
                f"In {whose}, the labels {quoted(one)} and {quoted(other)} can both mean {quoted(shared[0])}. At one "
                "station a class may be in only one. Give both the same list in data.aliases, or keep them at "
                "different stations."
            )


def firsts(groups: Iterable[Sequence[str]], classes: Sequence[str]) -> Array:
    """Return for each class the place of the class as which its labels are read."""
    found = np.arange(len(classes))
    for group in groups:
        found[list(map(classes.index, group))] = classes.index(group[0])
    return found


def are_sound(groups: Groups, classes: Collection[str]) -> bool:
    named = [name for group in groups for name in group]
    return len(set(named)) == len(named) and set(named) <= set(classes) and all(len(group) > 1 for group in groups)
