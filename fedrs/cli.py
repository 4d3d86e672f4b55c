"""The fedrs command, assembled from its subcommands."""

import click

from fedrs.commands.areas import assess, change, sample
from fedrs.commands.audit import audit
from fedrs.commands.bench import bench
from fedrs.commands.datasets import feature_shift, partition
from fedrs.commands.demo import demo
from fedrs.commands.evaluate import evaluate
from fedrs.commands.export import export
from fedrs.commands.init import init
from fedrs.commands.inspect import inspect
from fedrs.commands.kits import kit
from fedrs.commands.predict import predict
from fedrs.commands.report import report
from fedrs.commands.review import review
from fedrs.commands.run import run
from fedrs.commands.simulate import simulate
from fedrs_common.process import program

_COMMANDS = [
    demo,
    run,
    simulate,
    init,
    kit,
    audit,
    report,
    inspect,
    evaluate,
    review,
    predict,
    sample,
    assess,
    change,
    export,
    partition,
    feature_shift,
    bench,
]


@click.group(cls=program.Group, commands=_COMMANDS)
@click.version_option(package_name="fedrs")
def main() -> None:
    """Federated learning for remote-sensing imagery. Start with `fedrs demo`.

    Of --preset, --config, --data and --set, the later in this list wins.
    """
