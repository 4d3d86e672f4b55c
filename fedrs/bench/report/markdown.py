"""The tables as Markdown."""

import re
from collections.abc import Iterable, Iterator

from fedrs.bench.report import tables
from fedrs.bench.report.findings import Findings
from fedrs.bench.report.tables import Entry, Table
from fedrs_common.process.logs import printable


def text(findings: Findings, picture: str) -> str:
    paragraphs = [f"# {_escaped(findings.title)}"]
    if findings.unfinished:
        paragraphs.append(f"**{findings.unfinished}**")
    paragraphs.append(tables.PREAMBLE)
    for name, rows in findings.grids.items():
        paragraphs.append(f"## {_escaped(name)}")
        for table in tables.of_grid(rows):
            paragraphs += _table(table)
    return "\n\n".join([*paragraphs, f"![Scores by round]({picture})"]) + "\n"


def _table(table: Table) -> Iterator[str]:
    yield _escaped(table.caption)
    rule = "|---" * len(table.headings) + "|"
    yield "\n".join([_line(map(Entry, table.headings)), rule, *map(_line, table.rows)])
    for note in table.notes:
        yield f"({note.marks}) {_escaped(note.text)}" if note.marks else _escaped(note.text)


def _line(entries: Iterable[Entry]) -> str:
    texts = (f"{_escaped(entry.text)} ({entry.marks})" if entry.marks else _escaped(entry.text) for entry in entries)
    return f"| {' | '.join(texts)} |"


def _escaped(text: str) -> str:
    return re.sub(r"[\\|<>\[\]*`&]", r"\\\g<0>", printable(text))
