"""The fedrs command. Each subcommand imports what it needs, so that --help is quick."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fedrs.commands import images
from fedrs.commands.bench import bench
from fedrs.commands.datasets import feature_shift, partition
from fedrs.commands.kits import kit
from fedrs_common.errors import FedrsError
from fedrs_common.process import logs, program
from fedrs_common.process.program import PATH, Callback

if TYPE_CHECKING:
    from fedrs_common.config import Config


def _config_options(command: Callback) -> Callback:
    for decorate in (
        click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="One config key. Repeatable."),
        click.option("--data", metavar="FOLDER", help="A folder of class folders, a CSV, 'sample' or 'eurosat'."),
        click.option("--config", "file", type=PATH, help="A TOML file of settings."),
        click.option("--preset", metavar="NAME", help="The settings of a paper, such as masked-mae."),
    ):
        command = decorate(command)
    return command


_out_option = click.option("--out", type=PATH, required=True, help="The run folder, which is resumed if it exists.")


@click.group(cls=program.Group)
@click.version_option(package_name="fedrs")
def main() -> None:
    """Federated learning for remote-sensing imagery. Start with `fedrs demo`.

    Of --preset, --config, --data and --set, the later in this list wins.
    """


for _command in (
    images.inspect,
    images.predict,
    images.export,
    partition,
    feature_shift,
    bench,
    kit,
):
    main.add_command(_command)


@main.command()
@_config_options
@click.option("--out", type=PATH, help="The run folder.  [default: runs/demo-N]")
@program.device_option
@program.threads_option
def demo(
    preset: str | None,
    file: Path | None,
    data: str | None,
    assignments: Sequence[str],
    out: Path | None,
    device: str,
    threads: int | None,
) -> None:
    """Run a small, complete federation as real processes."""
    from fedrs.launch.demo import configure, unused_folder

    _download_if_named(data)
    _launch(configure(preset, file, data, assignments), out or unused_folder(), device, threads)


@main.command()
@_config_options
@_out_option
@program.device_option
@program.threads_option
def run(
    preset: str | None,
    file: Path | None,
    data: str | None,
    assignments: Sequence[str],
    out: Path,
    device: str,
    threads: int | None,
) -> None:
    """Run any federation as real processes on this machine."""
    _launch(_configure(preset, file, data, assignments), out, device, threads)


@main.command()
@_config_options
@_out_option
@program.device_option
@program.threads_option
def simulate(
    preset: str | None,
    file: Path | None,
    data: str | None,
    assignments: Sequence[str],
    out: Path,
    device: str,
    threads: int | None,
) -> None:
    """Run the same federation, to the same result, in one process."""
    config = _configure(preset, file, data, assignments, simulated=True)

    from fedrs.output.display import Display
    from fedrs.simulation import simulator

    logs.to_stderr(logging.WARNING)
    display = Display(config)
    display.introduce("simulated in one process")
    with _resumable(out), display:
        summary = simulator.run(
            config, out, device=device, threads=threads, on_round=display.round, on_activity=display.activity
        )
    display.conclude(summary, out)


@main.command()
@click.argument("folder", type=PATH)
@_config_options
def init(folder: Path, preset: str | None, file: Path | None, data: str | None, assignments: Sequence[str]) -> None:
    """Make FOLDER a federation: its config, its authority and a kit for each party."""
    from fedrs_common.config import SAMPLE
    from fedrs_common.credentials import federation
    from fedrs_common.imagery.partition import checked

    bare = (
        data is None
        and file is None
        and not any(text.startswith(("data.path", "data.classes")) for text in assignments)
    )
    config = _configure(preset, file, SAMPLE if bare else data, assignments)
    if config.data.path and (data is not None or config.data.path == SAMPLE or Path(config.data.path).exists()):
        checked(config)
    federation.create(folder, config)
    _warn_of_model(config)
    for path in (config.data.path, config.data.test_path):
        if path not in (None, SAMPLE) and not Path(path or "").exists():
            click.echo(f"Warning: there is no folder {path} here. It must exist where its server runs.", err=True)
    own = "" if config.data.path else " --data FOLDER"
    steps = ["fedrs-server start", *["fedrs-data-server start"][: not own], f"fedrs-client --id 0{own}"]
    click.echo(f"Made a federation of {config.stations.count} stations in {folder}. There, run:")
    click.echo("".join(f"  {step}\n" for step in steps), nl=False)
    if bare:
        click.echo("No --data was given, so it uses synthetic sample scenes.")
    click.echo(f"Give each party only its own kit. No server needs {federation.AUTHORITY_FOLDER}/: keep it safe.")


@main.command()
@click.argument("runs", nargs=-1, required=True, type=PATH)
@click.option("--out", type=PATH, default="comparison.html", show_default=True)
def report(runs: Sequence[Path], out: Path) -> None:
    """Compare runs, by round and by byte, in one self-contained page."""
    from fedrs.output.comparison import write

    write(runs, out)
    click.echo(f"Wrote {out}")


def _download_if_named(data: str | None) -> None:
    from fedrs.datasets import eurosat

    if data == eurosat.NAME and not Path(data).exists():
        click.echo(f"There is no folder {data} here, so downloading EuroSAT (95 MB) from {eurosat.URL}")
        eurosat.download(Path(data))


def _configure(
    preset: str | None, file: Path | None, data: str | None, assignments: Sequence[str], *, simulated: bool = False
) -> "Config":
    from fedrs_common.dataset.resolve import assemble, deployable, resolved

    config = assemble(preset=preset, file=file, data=data, assignments=assignments)
    _download_if_named(data)
    return resolved(config) if simulated else deployable(config)


def _warn_of_model(config: "Config") -> None:
    """For the commands that leave it to a coordinator to build the model, and so to log this."""
    if config.model.warning:
        click.echo(f"Warning: {config.model.warning}", err=True)


def _launch(config: "Config", out: Path, device: str, threads: int | None) -> None:
    from fedrs.launch import launcher
    from fedrs.output.display import Display

    display = Display(config)
    display.introduce("as processes, over gRPC with mutual TLS")
    _warn_of_model(config)
    with _resumable(out):
        display.conclude(launcher.run(config, out, device=device, threads=threads, display=display), out)


@contextmanager
def _resumable(out: Path) -> Iterator[None]:
    program.interrupt_on_sigterm()
    try:
        yield
    except KeyboardInterrupt:
        raise FedrsError(f"Interrupted. To resume, run the same command with --out {out}") from None
