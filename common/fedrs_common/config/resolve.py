"""Filling in the defaults that depend on the data or on other keys."""

from fedrs_common.algorithms import BASELINES
from fedrs_common.config.layers import parse
from fedrs_common.config.schema import SAMPLE, Config
from fedrs_common.errors import InputError
from fedrs_common.imagery import catalogue


def resolved(config: Config) -> Config:
    """Spell out the classes, the image size and the algorithm's settings, which a stored run must keep."""
    settings = catalogue.with_classes(config).model_dump(exclude_none=True)
    settings["data"]["image_size"] = config.image_size
    settings["algorithm"] = config.make_algorithm().model_dump(exclude_none=True)
    return parse(settings)


def deployable(config: Config) -> Config:
    """Resolve a config that real processes are to run."""
    if config.training.algorithm in BASELINES:
        raise InputError(f"{config.training.algorithm} is a baseline, not a federation. Run it with `fedrs simulate`.")
    return resolved(config)


def is_synthetic(config: Config) -> bool:
    return config.data.path == SAMPLE
