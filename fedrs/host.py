"""What `fedrs run` and `fedrs simulate` both need to know of this machine."""

import os

from fedrs_common.config import Config
from fedrs_common.dataset import test_sets
from fedrs_common.imagery import partition
from fedrs_common.plugins import is_object
from fedrs_server.aggregation import rules


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_threads(config: Config) -> int:
    """Share the cores among a round's stations. Results depend on this number, so the simulator uses it too."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    return max(1, cores() // config.stations.cohort)


def check_images(config: Config) -> None:
    """Find what is wrong with the rule or the folders before anything is written."""
    rules.named_in(config)
    if config.data.test_path and not is_object(config.data.test_path):
        for _, path in test_sets.located(config):
            test_sets.images(config, path)
    if not is_object(config.data.path or ""):
        partition.check(config)
