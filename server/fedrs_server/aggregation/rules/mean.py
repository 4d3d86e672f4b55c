"""Every valid update counts in full."""

from fedrs_common.tensors import Tensors
from fedrs_server.aggregation.rules.base import Aggregator, Updates


class Mean(Aggregator):
    """The plain sum. Each algorithm divides it by a count of its own, which makes the mean."""

    takes_statistics = True

    def combine(self, updates: Updates) -> Tensors:
        return updates.total(lambda _, update: update)
