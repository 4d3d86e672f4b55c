"""The curves and the tables in one self-contained page."""

import base64
import tempfile
from pathlib import Path

from fedrs.bench.report import curves, tables
from fedrs.bench.report.findings import Findings
from fedrs_server.reports import render


def text(findings: Findings) -> str:
    with tempfile.TemporaryDirectory(prefix="fedrs-") as scratch:
        curves.write(findings, picture := Path(scratch, "curves.svg"))
        drawn = base64.b64encode(picture.read_bytes()).decode()
    grids = {name: tables.of_grid(rows) for name, rows in findings.grids.items()}
    template = render.template(Path(__file__).with_name("page.html"))
    return template.render(findings=findings, preamble=tables.PREAMBLE, grids=grids, curves=drawn)
