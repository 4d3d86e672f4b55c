"""Matplotlib figures in one style, drawn with no window and no global state."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from fedrs_common import storage

COLOURS = [
    *("#1f6fb2", "#e8842c", "#2e9a5b", "#d1403a", "#8762b5", "#8c5a44", "#dd74b8", "#6f7780"),
    *("#b0b02a", "#22b3c7", "#1d2b3a", "#f2c14e", "#9bc4ea", "#9ad39a", "#f4a6a0"),
]


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


@contextmanager
def figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    style = {"font.size": 9, "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}
    # A class name with dollar signs in it is text, and not a formula.
    with matplotlib.rc_context({**style, "text.parse_math": False}):  # type: ignore[dict-item,unused-ignore]
        drawn = Figure((width, height), dpi=110, layout="constrained")
        yield drawn
        with storage.replacing(path) as draft:
            drawn.savefig(draft, format="png")
