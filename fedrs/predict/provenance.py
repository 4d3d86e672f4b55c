"""What this machine knows of the images and the ground that a model was trained on."""

from pathlib import Path
from typing import NamedTuple

from fedrs.migrations.trained import dealt_again
from fedrs_common import config as configs
from fedrs_common.config import Config
from fedrs_common.imagery import partition
from fedrs_common.imagery.labels import catalogue
from fedrs_common.imagery.labels.items import Item
from fedrs_common.imagery.trained import Trained
from fedrs_common.plugins import is_object
from fedrs_common.training.model_file import Holdout
from fedrs_server.store.run_folder import RunFolder


class Provenance(NamedTuple):
    trained: Trained
    is_complete: bool
    """Whether the model was trained on nothing else, as it may have been at other stations or in an earlier run."""


def of_model(path: Path) -> Provenance:
    run = RunFolder(path if path.is_dir() else path.parent)
    if (trained := Trained.of_model(path)) is None:
        return Provenance(dealt_again(run.path) or Trained(), is_complete=False)
    if not (run.config.exists() and run.station_state(0).exists()):
        return Provenance(trained, is_complete=False)
    config = configs.load(run.config)
    return Provenance(trained, is_complete=not (config.model.start_from or is_object(config.data.path or "")))


def held_out_by_rule(archive: Path, config: Config, holdout: Holdout) -> list[Item]:
    """Return what a station with this archive would have held out in the model's run."""
    data = config.data.model_copy(update={"test_fraction": holdout.fraction})
    config = config.model_copy(update={"seed": holdout.seed, "data": data})
    items = catalogue.renamed(catalogue.listing_for(archive, config).items, data.class_keys)
    return partition.separated(items, config, Trained()).held_out
