"""A progress bar on standard error, shown only on a terminal."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import track

Step = TypeVar("Step")


def tracked(steps: Sequence[Step], description: str) -> Iterable[Step]:
    console = Console(stderr=True)
    return track(steps, description, console=console, transient=True, disable=not console.is_terminal)
