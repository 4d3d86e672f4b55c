"""What identifies a share of images, so that a station knows whether it still has its own."""

import json
from typing import Any

from fedrs_common import storage
from fedrs_common.config import Config
from fedrs_common.imagery.partition import Share
from fedrs_common.imagery.patches import SceneCodec
from fedrs_common.imagery.sensor import Sensor


def settings(config: Config, own: Sensor | None = None) -> dict[str, Any]:
    return {
        **json.loads(json.dumps(SceneCodec.of(config, own).settings())),  # With lists for tuples, as on the wire.
        "classes": config.classes,
        "test_fraction": config.held_out_fraction,
        "limit_per_class": config.data.limit_per_class,
        "partition": config.stations.partition,
        "alpha": config.stations.alpha,
    }


def deal_settings(config: Config) -> dict[str, Any]:
    """The settings on which the data server and the coordinator must agree."""
    common = settings(config)
    if config.data.task != "classify" or config.data.chip_size:
        common |= {"task": config.data.task, "chip_size": config.chip_size}
    if config.data.columns:
        common |= {"columns": config.data.columns}
    if coarse_labels := config.data.coarse_labels:
        common["aliases"] = {name: list(group) for name, group in coarse_labels.items()}
    return {**common, "count": config.stations.count}


def fingerprint(share: Share, config: Config, own: Sensor | None = None) -> str:
    stamps = [[item.stamp() for item in part] for part in (share.train, share.held_out)]
    return storage.fingerprint(settings(config, own), stamps, *sorted(share.coarse_labels(config)))
