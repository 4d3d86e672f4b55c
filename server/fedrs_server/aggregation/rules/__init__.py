"""Rules that combine a round's plain updates: one file for each, and a line for it in `BUILT_IN`."""

from fedrs_common.protocol.encodings import Encodings
from fedrs_server.aggregation.rules.base import Aggregator
from fedrs_server.aggregation.rules.mean import Mean

__all__ = ["BUILT_IN", "Aggregator", "create"]

BUILT_IN: dict[str, type[Aggregator]] = {"mean": Mean}


def create(encodings: Encodings, name: str = "mean") -> Aggregator:
    return BUILT_IN[name](encodings.config, encodings.algorithm)
