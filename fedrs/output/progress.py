"""Progress on standard error."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import TypeVar

import click
from rich.console import Console
from rich.markup import escape
from rich.progress import Progress, track

from fedrs_common.process.logs import printable

Step = TypeVar("Step")

_LINE_EVERY_S = 10


def tracked(steps: Sequence[Step], description: str) -> Iterable[Step]:
    """A bar, shown only on a terminal."""
    console = Console(stderr=True)
    return track(steps, description, console=console, transient=True, disable=not console.is_terminal)


@contextmanager
def meter(total: int, description: str, clock: Callable[[], float] = time.monotonic) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each amount that is done. It moves a bar, or with no terminal writes lines."""
    console, description = Console(stderr=True), printable(description)
    if console.is_terminal:
        with Progress(console=console, transient=True) as bar:
            yield partial(bar.advance, bar.add_task(escape(description), total=total))
        return
    began = said = clock()
    done = 0

    def advance(amount: int) -> None:
        nonlocal done, said
        done += amount
        if 0 < done < total and clock() - said >= _LINE_EVERY_S:
            said = clock()
            left = timedelta(seconds=round((said - began) * (total - done) / done))
            click.echo(f"{description}: {100 * done // total}%, {left} left", err=True)

    click.echo(f"{description}: 0%", err=True)
    yield advance
    click.echo(f"{description}: 100%", err=True)
