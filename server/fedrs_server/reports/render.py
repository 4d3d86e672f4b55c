"""Pages as HTML. Each is one self-contained file, and everything put into one is escaped."""

import functools
from collections.abc import Mapping
from typing import Any

import jinja2
from rich.filesize import decimal

from fedrs_common import pages
from fedrs_common.config.changes import flat
from fedrs_server.reports import charts
from fedrs_server.reports.view import RunView

COMPARISON_MARK = '<meta name="generator" content="fedrs comparison">'


def _size(count: float) -> str:
    return f"{count:.0f} B" if count < 1000 else decimal(int(count))


def _ago(seconds: float) -> str:
    amount, unit = (
        (seconds, "s") if seconds < 120 else (seconds / 60, "min") if seconds < 7200 else (seconds / 3600, "h")
    )
    return f"{amount:.0f} {unit} ago"


@functools.cache
def _environment() -> jinja2.Environment:
    environment = pages.environment(jinja2.PackageLoader(__package__))
    environment.filters |= {"size": _size, "ago": _ago}
    environment.globals |= {
        "charts": charts,
        "percent_tick": lambda value: f"{100 * value:g}%",
        "size_tick": lambda value: _size(value).replace(".0 ", " "),
    }
    return environment


def run(view: RunView, nonce: str = "") -> str:
    """With a `nonce` for its script, the page refreshes itself."""
    return _environment().get_template("run.html").render(run=view, nonce=nonce)


def comparison(runs: Mapping[str, RunView]) -> str:
    settings = [flat(view.config) for view in runs.values()]
    keys = [key for key in dict.fromkeys(key for own in settings for key in own) if not key.startswith("network.")]
    columns: dict[str, list[Any]] = {key: [own.get(key) for own in settings] for key in keys}
    page = _environment().get_template("comparison.html")
    return page.render(
        runs=runs,
        by_round=[view.line(name, "accuracy") for name, view in runs.items()],
        by_hour=[view.line(name, "accuracy", "hour") for name, view in runs.items()],
        by_bytes=[view.by_bytes(name) for name, view in runs.items()],
        differing={key: values for key, values in columns.items() if any(value != values[0] for value in values)},
    )
