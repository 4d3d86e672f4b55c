"""Running one cell of a study, wherever that happens, and keeping its result."""

import json
import shutil
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from fedrs import host
from fedrs.bench import results
from fedrs.bench.results import Result
from fedrs.simulation import simulator
from fedrs_common import storage
from fedrs_common.config import Config, own_code
from fedrs_common.dataset.resolve import resolved
from fedrs_common.errors import FedrsError
from fedrs_common.imagery.labels import catalogue
from fedrs_common.imagery.partition import Share
from fedrs_common.imagery.patches import SceneCodec
from fedrs_common.models import registry, weights
from fedrs_common.process import run_warnings
from fedrs_common.training import initial_model
from fedrs_server.aggregation import rules
from fedrs_server.reports.summary import FORMAT as SUMMARY_FORMAT
from fedrs_server.run.failures import DivergedError
from fedrs_server.store.run_folder import RunFolder

_SCENES_WEIGHED = 200


class Job(NamedTuple):
    """A cell to run. It holds plain values only, as it goes to another process or machine."""

    config: str
    folder: str
    features: str
    device: str
    threads: int
    keep_model: bool


def check(config: Config, checked: set[str]) -> None:
    """Find what can be found wrong without running a cell. Cells that deal the same images are checked once."""
    rules.named_in(config)
    dealing = config.model_dump_json(include={"data", "stations"})
    if dealing not in checked:
        host.check_images(resolved(config))
    if config.model.model_dump_json() not in checked:
        registry.backbone_factory(config.model.name)
        if source := initial_model.weights_source(config):
            weights.locate(source)
    checked |= {dealing, config.model.model_dump_json()}


def run(job: Job) -> str:
    """Return the result as JSON, or an object with an `error`."""
    try:
        return json.dumps(results.stored(Path(job.folder)) or _run(job))
    except (FedrsError, OSError) as error:
        return json.dumps({"error": str(error)})


@run_warnings.gathered()
def _run(job: Job) -> Result:
    folder = RunFolder(Path(job.folder))
    own_code.admit(json.loads(job.config))
    config = resolved(Config.model_validate_json(job.config))
    try:
        simulator.run(config, folder.path, device=job.device, threads=job.threads, features_in=Path(job.features))
    except DivergedError:  # That is a finding of the study, as long as there is a model to show for it.
        if not folder.summary.exists() or storage.read_json(folder.summary, SUMMARY_FORMAT)["accuracy"] is None:
            raise
    summary = storage.read_json(folder.summary, SUMMARY_FORMAT)
    curve = results.curve(summary, folder.records())
    result = {"summary": summary, "curve": curve, "scene_bytes": _scene_bytes(config, summary)}
    results.store(folder.path, result)
    # A study's checkpoints, station states and copies of a frozen backbone would fill a disk.
    shutil.rmtree(folder.state)
    if not job.keep_model:
        folder.model.unlink()
        folder.best_model.unlink(missing_ok=True)
        folder.personal.unlink(missing_ok=True)
    return result


def _scene_bytes(config: Config, summary: Result) -> dict[str, float]:
    """What a scene cost as it was sent, as raw pixels, and, for a sample of them, as one whole JPEG."""
    if not config.model.traits.takes_positions or not summary["images"]:
        return {}
    scene_codec, items = (
        SceneCodec.of(config),
        catalogue.matched(catalogue.dealt_images(config), config, "", others_allowed=True),
    )
    reader, images = scene_codec.reader, summary["images"]
    sizes = {
        "sent": summary["bytes"]["patches"] / images,
        "raw": reader.size**2 * reader.band_count * reader.dtype.itemsize,
    }
    if config.data.is_rgb:
        sample = Share(items[:: max(1, len(items) // _SCENES_WEIGHED)])
        whole = SceneCodec(config.seed, reader, 0.0, config.patches.quality)
        sizes["jpeg"] = fmean(scene.ByteSize() for scene in whole.scenes(sample, config.classes))
    return sizes
