"""The options of the commands that load a model."""

import click

from fedrs_common.process.program import Callback


def declared(command: Callback) -> Callback:
    for decorate in (
        click.option("--station", type=click.IntRange(min=0), help="Whose model to take, if each has its own."),
        click.option("--plugin", metavar="MODULE:NAME", help="The model's backbone, if it is code of your own."),
    ):
        command = decorate(command)
    return command
