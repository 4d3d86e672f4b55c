"""Templates for pages, in which everything that is put in is escaped."""

import jinja2

from fedrs_common.process.logs import printable
from fedrs_common.tasks.intervals import Interval


def environment(loader: jinja2.BaseLoader) -> jinja2.Environment:
    made = jinja2.Environment(
        loader=loader,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Controls such as a right-to-left override would let a name rearrange the text around it.
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    made.filters["percent"] = _percent
    made.filters["interval"] = Interval.of
    return made


def _percent(fraction: float | None, digits: int = 1) -> str:
    return "\N{EN DASH}" if fraction is None else f"{fraction:.{digits}%}"
