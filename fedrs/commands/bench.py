"""The subcommand `bench`."""

import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import click

from fedrs_common import outputs, owner_only, storage
from fedrs_common.errors import FedrsError, InputError
from fedrs_common.process import program
from fedrs_common.process.logs import printable
from fedrs_common.process.program import PATH


@click.command(cls=program.Command)
@click.argument("name", metavar="STUDY")
@click.option("--data", metavar="FOLDER", help="The images, for every cell.")
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="A config key, for every cell.")
@click.option("--out", type=PATH, help="The study's folder, which is resumed if it exists.  [default: runs/STUDY]")
@click.option("--jobs", type=click.IntRange(min=1), help="Cells at once on this machine.  [default: cores / threads]")
@click.option("--threads", type=click.IntRange(min=1), default=1, show_default=True, help="For each cell.")
@click.option("--ray", "ray_address", metavar="ADDRESS", help="Run the cells on this Ray cluster.")
@click.option("--keep-models", is_flag=True, help="Keep each cell's model.safetensors.")
@program.device_option
def bench(
    name: str,
    data: str | None,
    assignments: Sequence[str],
    out: Path | None,
    jobs: int | None,
    threads: int,
    ray_address: str | None,
    keep_models: bool,
    device: str,
) -> None:
    """Run a grid of settings and seeds, and write its tables and curves.

    STUDY is a TOML file, or algorithms, masking, dropout or faults, each also with -small, or algorithms-cnn,
    algorithms-resnet or dropout-finetuned.
    """
    from fedrs.bench import outline, results
    from fedrs.bench.study import load

    out = (out or Path("runs", Path(name).stem)).resolve()
    outputs.require_folder(out)
    study, marker = load(name, data, assignments), out / outline.FILE
    if out.exists() and not marker.exists() and any(out.iterdir()):
        raise InputError(f"{out} is neither empty nor a study's folder. Choose another with --out.")

    from fedrs import host
    from fedrs.bench import cells, runners
    from fedrs.bench.report import files

    done = {cell.key for cell in study.cells if results.stored(out / outline.CELLS / cell.key)}
    names, checked, todo = {cell.key: printable(str(cell)) for cell in study.cells}, set[str](), {}
    # Seed by seed, so that a study that is stopped early has a result for as many settings as it can.
    for cell in sorted((cell for cell in study.cells if cell.key not in done), key=lambda cell: cell.config.seed):
        try:
            cells.check(cell.config, checked)
        except InputError as error:
            raise InputError(f"{cell}: {error}") from None
        folders = str(out / outline.CELLS / cell.key), str(out / "features")
        todo[cell.key] = cells.Job(cell.config.model_dump_json(), *folders, device, threads, keep_models)
    outlined = outline.of(study)
    if marker.exists():
        storage.read_json(marker, outline.FORMAT)  # A format that is too new is refused.
    else:
        outline.write(out, outlined)

    click.echo(f"{printable(study.title)}: {len(names)} cells, of which {len(done)} are done")
    at_once, failed, began = jobs or max(1, host.cores() // threads), 0, time.monotonic()
    program.interrupt_on_sigterm()
    with (
        owner_only.folder(out),
        storage.locked(out / "lock", f"A study is running in {out}. Stop it, or wait."),
        closing(runners.on_ray(todo, ray_address) if ray_address else runners.locally(todo, at_once)) as outcomes,
    ):
        outline.write(out, outlined)
        try:
            for number, (key, result) in enumerate(outcomes, 1):
                if "error" in result:
                    failed, said = failed + 1, f"FAILED. {printable(result['error'])}"
                else:
                    results.store(out / outline.CELLS / key, result)
                    done.add(key)
                    said = f"{result['summary']['accuracy'] or 0:.1%}"
                left = (time.monotonic() - began) / number * (len(todo) - number) / 60
                click.echo(f"[{len(done) + failed}/{len(names)}, about {left:.0f} min left] {names[key]}: {said}")
        except KeyboardInterrupt:
            raise FedrsError("Interrupted. The same command resumes the study.") from None
        finally:
            outcomes.close()
            if done and (written := files.publish(out, outlined)):
                click.echo(f"Wrote {', '.join(written)} in {out}")
    if failed:
        raise FedrsError(f"{failed} of {len(names)} cells failed. The same command tries them again.")
