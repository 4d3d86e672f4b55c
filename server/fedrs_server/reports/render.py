"""Pages as HTML. Each is one self-contained file, and everything put into one is escaped."""

import functools
from datetime import UTC, datetime

import jinja2

from fedrs_common import pages
from fedrs_common.process.logs import ids
from fedrs_server.reports.comparison import Comparison
from fedrs_server.reports.view import RunView
from fedrs_server.reports.wording import asked, duration, headway, last_contact, sentence, size

COMPARISON_MARK = '<meta name="generator" content="fedrs comparison">'


@functools.cache
def _environment() -> jinja2.Environment:
    environment = pages.environment(jinja2.PackageLoader(__package__))
    in_words = (size, duration, sentence, last_contact, asked, headway, ids)
    environment.filters |= {function.__name__: function for function in in_words}
    return environment


def run(view: RunView, nonce: str = "") -> str:
    """A page that is served needs a `nonce` for its scripts."""
    written = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")
    return _environment().get_template("run.html").render(run=view, nonce=nonce, written=written)


def comparison(compared: Comparison) -> str:
    return _environment().get_template("comparison.html").render(compared=compared, runs=compared.runs)
