"""The settings of `fedrs demo`."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import click

from fedrs_common.config import SAMPLE, Config, preset_layer
from fedrs_common.config.layers import Layer
from fedrs_common.dataset.resolve import assemble, deployable
from fedrs_server.store.run_folder import RunFolder

_PRESET = "thin-link"
_SMALL: Layer = {
    "data": {"path": SAMPLE, "limit_per_class": 40},
    "stations": {"count": 4, "per_round": None, "drop": 0},
    "privacy": {"secure_aggregation": True},
}
_MOST_ROUNDS = 5
_WITHOUT_ENCODER: Layer = {
    "model": None,
    "patches": None,
    "algorithm": None,
    "training": {"algorithm": "fedavg", "rounds": 10, "epochs": 5, "batch_size": 8, "optimizer": "sgd", "lr": 0.005},
}


def configure(preset: str | None, file: Path | None, data: str | None, assignments: Sequence[str], out: Path) -> Config:
    """Shrink the preset, and apply the user's options. If its weights cannot be downloaded, use the CNN."""
    base = preset_layer(preset or _PRESET)
    base["training"]["rounds"] = min(base["training"]["rounds"], _MOST_ROUNDS)
    under_way = RunFolder(out).under_way()
    config = assemble(base=[base, _SMALL], file=file, data=data, assignments=assignments, under_way=under_way)
    config = deployable(config, under_way)

    from fedrs_common.models import hub, weights
    from fedrs_common.training import initial_model

    try:
        if source := initial_model.weights_source(config):
            weights.locate(source)
    except hub.DownloadError as error:
        click.echo(f"{error}\nRunning the CNN on whole images instead.")
        settings = config.changed("data", image_size=None).model_dump(exclude_none=True)
        return deployable(assemble(base=[settings, _WITHOUT_ENCODER]))
    return config


def unused_folder() -> Path:
    return next(path for n in itertools.count(1) if not (path := Path("runs", f"demo-{n}")).exists())
