"""The results as CSV: a line for each setting, with fractions and bytes unrounded."""

import csv
import io
from statistics import fmean, stdev

from fedrs.bench.report import tables
from fedrs.bench.report.findings import Findings, Row, by_test_set
from fedrs_common.csv_files import as_text

_OF_THE_PAPER = ["paper", "paper_measure", "paper_source", "paper_differs"]
_OF_THE_TEST_SET = ["interval_low", "interval_high", "test_set"]


def text(findings: Findings) -> str:
    axes = list(dict.fromkeys(axis for rows in findings.grids.values() for axis in rows[0].labels))
    figures = [f"{measure.column}_{part}" for measure in tables.MEASURES for part in ("mean", "sd")]
    table = csv.writer(written := io.StringIO())
    table.writerow(["grid", *map(as_text, axes), "runs", "note", *figures, *_OF_THE_PAPER, *_OF_THE_TEST_SET])
    for name, rows in findings.grids.items():
        letters = {row: letter for letter, alike in by_test_set(rows).items() for row in alike}
        for row in rows:
            labels = [name, *(row.labels.get(axis, "") for axis in axes)]
            interval = [f"{end:.6g}" for end in row.interval] if row.interval else ["", ""]
            measured = [*_figures(row), *_papers(row), *interval, letters[row] if row.results else ""]
            table.writerow([*map(as_text, labels), len(row.results), row.note, *measured])
    return written.getvalue()


def _figures(row: Row) -> list[str]:
    figures = []
    for values in (measure.values(row) for measure in tables.MEASURES):
        figures += [f"{fmean(values):.10g}" if values else "", f"{stdev(values):.6g}" if len(values) > 1 else ""]
    return figures


def _papers(row: Row) -> list[str]:
    found = tables.paper_figure(row)
    if found is None:
        return [""] * len(_OF_THE_PAPER)
    quote = found.quote
    source = f"{quote.cite}, {quote.table} ({quote.dataset.name}){', a lower bound' if quote.is_lower_bound else ''}"
    unknown = (f"{key} (paper: not known)" for key in quote.unstated)
    differences = filter(None, [found.other_data, *quote.departures, *unknown])
    return [f"{quote.percent / 100:.4f}", quote.measure, source, "; ".join(differences)]
