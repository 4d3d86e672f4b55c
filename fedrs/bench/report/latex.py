"""The tables as LaTeX, to be read with \\input by a document that uses booktabs and graphicx."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from fedrs.bench.report import tables
from fedrs.bench.report.findings import Findings
from fedrs.bench.report.tables import Entry, Table
from fedrs_common.process.logs import printable

MARK = "% Written by fedrs. It needs \\usepackage{booktabs,graphicx}."
_ROWS_A_PAGE = 30
_HEADING_WIDTH = 12
_SPELLED = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    # After the end of a row, LaTeX would read these as its options.
    **{character: f"{{{character}}}" for character in "[*]"},
    "`": r"\`{}",
    '"': "{''}",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
}
_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi mathit{o} pi rho varsigma sigma tau "
    "upsilon varphi chi psi omega"
)
# Labels often name a method's settings by these, and pdfLaTeX has them only in formulas.
_SPELLED |= {chr(ord("\N{GREEK SMALL LETTER ALPHA}") + n): f"$\\{name}$" for n, name in enumerate(_GREEK.split())}


def text(findings: Findings) -> str:
    lines = [MARK]
    for name, rows in findings.grids.items():
        whole, *others = tables.of_grid(rows)
        subject = name if name == findings.title else f"{findings.title}: {name}"
        lines += _floats(whole, f"{subject}. {whole.caption}. {tables.PREAMBLE} {findings.unfinished}")
        for table in others:
            lines += _floats(table, f"{subject}. {table.caption}. {findings.unfinished}")
    return "\n".join(lines) + "\n"


def escaped(text: str) -> str:
    spelled = "".join(_SPELLED.get(character, character) for character in printable(text))
    return re.sub(r"-(?=-)", "-{}", spelled)


def _floats(table: Table, caption: str) -> Iterator[str]:
    """A float cannot break across pages, so a long table becomes several."""
    for first in range(0, len(table.rows), _ROWS_A_PAGE):
        yield from ["", r"\begin{table}", r"\centering"]
        yield rf"\caption{{{escaped(caption.strip())}{' (Continued.)' if first else ''}}}\smallskip"
        yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
        yield from _tabular(table, table.rows[first : first + _ROWS_A_PAGE])
        if table.notes:
            yield r"\par\smallskip\raggedright\footnotesize"
            yield from (rf"{_raised(note.marks)}{escaped(note.text)}\par" for note in table.notes)
        yield r"\end{table}"


def _tabular(table: Table, rows: Sequence[Sequence[Entry]]) -> Iterator[str]:
    sides = "l" * table.labels + "r" * (len(table.headings) - table.labels)
    yield from [rf"\begin{{tabular}}{{{sides}}}", r"\toprule"]
    yield " & ".join(map(_heading, table.headings, sides)) + r" \\"
    yield r"\midrule"
    for row in rows:
        yield " & ".join(escaped(entry.text) + _raised(entry.marks) for entry in row) + r" \\"
    yield from [r"\bottomrule", r"\end{tabular}}"]


def _heading(heading: str, side: str) -> str:
    lines = textwrap.wrap(heading, _HEADING_WIDTH, break_long_words=False, break_on_hyphens=False)
    stacked = r" \\ ".join(map(escaped, lines))
    return rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{stacked}\end{{tabular}}" if len(lines) > 1 else stacked


def _raised(marks: str) -> str:
    return rf"\textsuperscript{{{marks}}}" if marks else ""
