"""The seam between a round's updates and the total that the algorithm is given."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from fedrs_common.algorithms import Algorithm
from fedrs_common.config import Config
from fedrs_common.tensors import Tensors
from fedrs_server.aggregation.answers import StoredAnswers


@dataclass(frozen=True)
class Aggregator(ABC):
    config: Config
    algorithm: Algorithm

    @abstractmethod
    def combine(self, updates: StoredAnswers[Tensors]) -> Tensors:
        """Return a total that is shaped like the updates' sum, or nothing if there are none.

        It may pass over them as often as it likes, and `leave_out` any. It should hold one at a time.
        """
