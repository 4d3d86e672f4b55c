"""The marks that all of fedrs's charts share, and figures as files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedrs_common import outputs
from fedrs_server.reports.charts import COLOURS, colour

MARK = "Drawn by fedrs"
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
"""The other colours are too pale for a thin line."""
_MARKERS = "osD^vP*X"
_DASHES = ["-", (0, (5, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (2.5, 2))]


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


def stacked_bars(axes: Any, counts: Sequence[Sequence[int]]) -> list[PolyCollection]:
    """Draw a bar for each row of `counts`. Return each column's blocks, of which a count of zero has none."""
    tops, columns = np.cumsum(counts, axis=1), []
    for index, (lows, highs) in enumerate(zip((tops - counts).T, tops.T, strict=True)):
        spans = ((x - 0.42, x + 0.42, lows[x], highs[x]) for x in np.flatnonzero(highs > lows))
        blocks = [[(left, low), (left, high), (right, high), (right, low)] for left, right, low, high in spans]
        columns.append(axes.add_collection(PolyCollection(blocks, facecolors=colour(index), linewidths=0)))
    axes.set(xlim=(-0.6, len(counts) - 0.4), ylim=(0, 1.05 * tops.max(initial=1)))
    axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    return columns


@contextmanager
def figure(path: Path, width: float, height: float, dpi: int = 110) -> Iterator[Figure]:
    """Yield a figure to draw on, and then write it in the format of its ending, which is one of the `SUFFIXES`."""
    suffix = path.suffix.lower()
    with matplotlib.rc_context(_STYLE):
        drawn = Figure((width, height), dpi=dpi, layout="constrained")
        yield drawn
        with outputs.replacing(path) as draft:
            drawn.savefig(draft, format=suffix[1:], metadata=_METADATA[suffix])
