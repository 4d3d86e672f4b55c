"""The median of each weight's changes. Yin et al., "Byzantine-Robust Distributed Learning", 2018."""

from fedrs_common.tensors import Tensors
from fedrs_server.aggregation.rules.base import Aggregator, Updates
from fedrs_server.aggregation.rules.stack import trimmed_mean


class Median(Aggregator):
    def combine(self, updates: Updates) -> Tensors:
        with self.stacked(updates) as stack:
            return stack.total(lambda values: trimmed_mean(values, (len(values) - 1) // 2))
