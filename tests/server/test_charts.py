"""The charts in pages. How they look in a browser is in test_pages.py."""

import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import pytest

from fedrs_server.reports import charts
from fedrs_server.reports.charts import Line, for_pages
from tests.support.processes import PATIENCE_S
from tests.support.tools import ROOT

IDLE_COORDINATOR = """
import dataclasses, sys
import fedrs_server.coordinator
from fedrs_server.reports import metrics, render
from tests.support import made_up
metrics.text(view := made_up.view(3))
assert "Nothing to draw" in render.run(dataclasses.replace(view, records=[]))
print("matplotlib" in sys.modules, "<svg" in render.run(view), "matplotlib" in sys.modules)
"""


def drawn(points, x=charts.AMOUNTS, y=charts.AMOUNTS, name="a"):
    return ElementTree.fromstring(for_pages.lines(charts.chart("A chart", [Line(name, points)], x, y)))


def percent(element):
    return float(element.get("x").removesuffix("%"))


def labels(svg, anchor):
    return {text.text: text for text in svg.iter("text") if f"text-anchor: {anchor}" in text.get("style")}


def test_a_point_lies_at_its_ticks():
    svg = drawn([(10, 0.25), (40, 1.0)], charts.counts(), charts.SHARES)
    assert [(percent(use), float(use.get("y"))) for use in svg.iter("use")] == [(25, 142.5), (100, 0)]
    assert percent(labels(svg, "middle")["10"]) == 25
    assert list(labels(svg, "end")) == ["0%", "20%", "40%", "60%", "80%", "100%"]


def test_bytes_are_on_a_logarithmic_axis():
    svg = drawn([(10**3, 1), (10**4, 1), (10**6, 1)], charts.BYTES)
    ticks = {label: percent(text) for label, text in labels(svg, "middle").items()}
    assert [percent(use) for use in svg.iter("use")] == [ticks["1 kB"], ticks["10 kB"], ticks["1 MB"]]
    assert ticks["1 MB"] - ticks["10 kB"] == pytest.approx(2 * (ticks["10 kB"] - ticks["1 kB"]), abs=0.1)


@pytest.mark.parametrize("axis", [charts.counts(), charts.AMOUNTS, charts.CLOSE_SHARES, charts.BYTES])
@pytest.mark.parametrize("values", [[1], [1000, 1000], [1, 3e12], [0.999e6, 1.001e6], [2e3, 3e8]])
def test_every_point_lies_within_an_axis_that_has_a_few_labels(axis, values):
    svg = drawn([(value, 0) for value in values], axis)
    assert [0 <= percent(use) <= 100 for use in svg.iter("use")] == [True] * len(values)
    assert 2 <= len(labels(svg, "middle")) <= 7


def test_a_long_line_is_thinned_and_keeps_its_last_point():
    svg = drawn([(number, number % 7) for number in range(1, 100_001)], charts.counts())
    assert len(ElementTree.tostring(svg)) < 20_000
    assert [percent(use) for use in svg.iter("use")] == [100]


def test_names_are_tooltips_as_typed():
    name = "$x$ <b> & 100%25 鳩山"
    assert {title.text for title in drawn([(1, 1)], name=name).iter("title")} == {name}
    bars = ElementTree.fromstring(for_pages.partition({"4": [0, 3, 0], "9": [2, 5, 0]}, [name, "Sea\x1b", "Ice"]))
    titles = [title.text for title in bars.iter("title")]
    assert titles == [f"station 9: 2 {name}", r"station 4: 3 Sea\x1b", r"station 9: 5 Sea\x1b"]
    assert list(labels(bars, "middle")) == ["4", "9"]


def test_the_callers_own_style_neither_reaches_a_page_nor_is_changed():
    plain = for_pages.partition({"0": [1]}, ["a"])
    with matplotlib.rc_context({"savefig.bbox": "tight", "xtick.labelsize": 30, "svg.fonttype": "path"}):
        assert for_pages.partition({"0": [1]}, ["a"]) == plain
        assert matplotlib.rcParams["svg.fonttype"] == "path"


@pytest.mark.slow
def test_a_coordinator_loads_matplotlib_only_when_it_has_something_to_draw():
    command = [sys.executable, "-c", IDLE_COORDINATOR]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE_S, check=True).stdout
    assert said.split() == ["False", "True", "True"]
