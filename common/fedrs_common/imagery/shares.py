"""What identifies a share of images, for caches and for resuming its transfer."""

import json
from dataclasses import asdict
from typing import Any

from fedrs_common import storage
from fedrs_common.config import Config
from fedrs_common.imagery.partition import Share
from fedrs_common.imagery.patches import SceneCodec


def settings(config: Config) -> dict[str, Any]:
    return {
        **json.loads(json.dumps(asdict(SceneCodec.of(config)))),  # With lists for tuples, as it arrives over the wire.
        "classes": config.classes,
        "test_fraction": config.held_out_fraction,
        "limit_per_class": config.data.limit_per_class,
        "partition": config.stations.partition,
        "alpha": config.stations.alpha,
    }


def deal_settings(config: Config, began: int) -> dict[str, Any]:
    """The settings on which the data server and the coordinator must agree."""
    return {**settings(config), "count": config.stations.count, "began": began}


def fingerprint(share: Share, config: Config) -> str:
    stamps = [[item.stamp() for item in part] for part in (share.train, share.held_out)]
    return storage.fingerprint(settings(config), stamps)
