"""--encoding, for the commands that read a table or a Shapefile and may have no config."""

from collections.abc import Callable
from typing import Any

import click

from fedrs_common.process.program import Callback
from fedrs_common.text_files import checked_encoding


def declared(option: Callable[..., Any] = click.option) -> Callable[[Callback], Callback]:
    """The command gets `encoding`, which is None if it is not given."""
    said = "That of a table, or of a Shapefile that names none.  [default: UTF-8]"
    add: Callable[[Callback], Callback] = option("--encoding", type=checked_encoding, metavar="NAME", help=said)
    return add
