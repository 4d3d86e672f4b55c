"""Matplotlib figures in one style, drawn with no window and no global state."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from fedrs_common import storage

COLOURS = [
    *("#1f6fb2", "#e8842c", "#2e9a5b", "#d1403a", "#8762b5", "#8c5a44", "#dd74b8", "#6f7780"),
    *("#b0b02a", "#22b3c7", "#1d2b3a", "#f2c14e", "#9bc4ea", "#9ad39a", "#f4a6a0"),
]
MARK = "Drawn by fedrs"
"""In the metadata of every figure."""
# Without a date, the same results give the same file.
_METADATA: dict[str, dict[str, str | None]] = {
    ".png": {"Software": MARK},
    ".pdf": {"Creator": MARK, "CreationDate": None},
    ".svg": {"Creator": MARK, "Date": None},
}
SUFFIXES = tuple(_METADATA)
_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # A class name with dollar signs in it is text, and not a formula.
    "pdf.fonttype": 42,  # Journals refuse the Type 3 fonts that are the default.
    "svg.hashsalt": MARK,
}
_LINE_COLOURS = COLOURS[:11]
"""The others are too pale for a thin line."""
_MARKERS = "osD^vP*X"
_DASHES = ["-", (0, (5, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (2.5, 2))]


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def line_style(index: int) -> dict[str, Any]:
    """Sixteen lines differ by their markers alone, and eighty with their dashes, so none needs its colour."""
    own, marker = _LINE_COLOURS[index % len(_LINE_COLOURS)], _MARKERS[index % len(_MARKERS)]
    is_hollow = index // len(_MARKERS) % 2
    return {
        "color": own,
        "linestyle": _DASHES[index % len(_DASHES)],
        "linewidth": 1.2,
        "marker": marker,
        "markersize": {"*": 8, "P": 6, "X": 6, "D": 4.5}.get(marker, 5.2),
        "markerfacecolor": "white" if is_hollow else own,
        "markeredgewidth": 1 if is_hollow else 0.4,
    }


@contextmanager
def figure(path: Path, width: float, height: float, dpi: int = 110) -> Iterator[Figure]:
    """It is a PNG, unless `path` has another of the `SUFFIXES`."""
    suffix = path.suffix.lower() if path.suffix.lower() in SUFFIXES else ".png"
    with matplotlib.rc_context(_STYLE):
        drawn = Figure((width, height), dpi=dpi, layout="constrained")
        yield drawn
        with storage.replacing(path) as draft:
            drawn.savefig(draft, format=suffix[1:], metadata=_METADATA[suffix])
