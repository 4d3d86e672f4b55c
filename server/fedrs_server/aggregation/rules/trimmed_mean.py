"""The trimmed mean of each weight's changes. Yin et al., "Byzantine-Robust Distributed Learning", 2018."""

from fedrs_common.tensors import Tensors
from fedrs_server.aggregation.rules.base import Aggregator, Updates
from fedrs_server.aggregation.rules.stack import trimmed_mean


class TrimmedMean(Aggregator):
    def combine(self, updates: Updates) -> Tensors:
        with self.stacked(updates) as stack:
            cut = self.config.aggregation.most_faulty(len(stack.stations))
            return stack.total(lambda values: trimmed_mean(values, cut))
