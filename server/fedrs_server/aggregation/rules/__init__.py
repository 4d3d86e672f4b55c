"""Rules that combine a round's plain updates: one file for each, and a line for it in `BUILT_IN`."""

import inspect

from fedrs_common.config import Config
from fedrs_common.errors import InputError
from fedrs_common.plugins import Registry
from fedrs_server.aggregation.rules.base import Aggregator

__all__ = ["BUILT_IN", "Aggregator", "named_in"]

BUILT_IN = {
    "mean": f"{__name__}.mean:Mean",
    "screened": f"{__name__}.screened:Screened",
    "median": f"{__name__}.median:Median",
    "trimmed-mean": f"{__name__}.trimmed_mean:TrimmedMean",
    "krum": f"{__name__}.krum:Krum",
}
_REGISTRY = Registry("rule", BUILT_IN)


def named_in(config: Config) -> type[Aggregator]:
    """Reading a config does not check this, since a plug-in rule is installed on the coordinator alone."""
    name = config.aggregation.rule
    kind = _REGISTRY.load(name)
    if not (isinstance(kind, type) and issubclass(kind, Aggregator)):
        raise InputError(f"The rule {name!r} must be a subclass of fedrs.Aggregator.")
    if inspect.isabstract(kind):
        raise InputError(f"The rule {name} lacks `combine`. Write that.")
    if config.make_algorithm().closed_form and not kind.takes_statistics:
        raise InputError(
            f"aggregation.rule = {name!r} compares changes, and {config.training.algorithm} sends sums that mean "
            "something only when they are added up. Set aggregation.rule = 'screened'."
        )
    return kind
