"""The mark that each drawn point carries, by which a file is known for a whole sample of a certain map.

It is a plain field, so that it outlasts a spreadsheet, sorting, and saving in another format. It guards against
mistakes, and not against someone who means to cheat.
"""

import re
from collections import Counter
from collections.abc import Sequence

from fedrs_common import storage

FORMAT = 1
_MARK = re.compile(rf"v{FORMAT}-n(\d{{1,9}})-s(\d{{1,20}})-\w+")
NAMED = 10


def mark(map_id: str, count: int, seed: int, pixel: int) -> str:
    return f"v{FORMAT}-n{count}-s{seed}-{storage.fingerprint(map_id, count, seed, pixel)[:8]}"


def doubts(map_id: str, rows: Sequence[str], marks: Sequence[str], pixels: Sequence[int]) -> list[str]:
    """Say in what way some points are not whole samples of the map. `rows` says where each is in its file."""
    if not any(map(_MARK.fullmatch, marks)):
        return [
            "These points are not a sample that fedrs drew. The estimates hold only if the points were drawn at "
            "random, from the whole map or from each of its classes. Training points, or places that someone chose, "
            "give no valid estimate."
        ]
    found, seen, strangers, copies = Counter[tuple[int, int]](), set(), [], []
    for row, own, pixel in zip(rows, marks, pixels, strict=True):
        parts = _MARK.fullmatch(own)
        if not parts or own != mark(map_id, *(draw := (int(parts[1]), int(parts[2]))), pixel):
            strangers.append(row)
        elif own in seen:
            copies.append(row)
        else:
            seen.add(own)
            found[draw] += 1
    if not found:
        return [
            "These points were drawn from another map, or have all been moved. They stand for that map's classes, and "
            "give no valid estimate with this one. Assess the map that they were drawn from."
        ]
    said = [
        f"Not all points are as fedrs drew them, which may bias the estimates. {what}: {some(own)}."
        for what, own in (("Added or moved", strangers), ("Copies of others", copies))
        if own
    ]
    return said + [
        f"Of the {count:,} points that fedrs drew, the file lacks {count - there:,}. The estimates hold only if those "
        "were like the others of their classes: say so where you publish them."
        for (count, _), there in found.items()
        if there < count
    ]


def some(rows: Sequence[str]) -> str:
    """Return the first few of some rows, for a message."""
    return ", ".join(rows[:NAMED]) + f" and {len(rows) - NAMED:,} more" * (len(rows) > NAMED)
