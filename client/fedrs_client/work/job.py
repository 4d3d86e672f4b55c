"""One task at one station, with all that any kind of answer may draw on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedrs_client.policy.releases import Releases
from fedrs_client.work.memory import MemoryStore
from fedrs_client.work.setup import WorkerSetup
from fedrs_common import seeds
from fedrs_common.algorithms.base import State, Summand
from fedrs_common.config import Config
from fedrs_common.features.examples import StationExamples
from fedrs_common.privacy import graph
from fedrs_common.protocol import layouts
from fedrs_common.tensors import Arrays, Tensors
from fedrs_common.training.site import LocalSite
from fedrs_proto.v1.coordinator_pb2 import Task


@dataclass(frozen=True)
class Job:
    setup: WorkerSetup
    station: int
    examples: StationExamples
    memory: MemoryStore
    task: Task
    parts: Mapping[str, Arrays]
    """The tensors that the task lists, such as the model."""
    pulse: Callable[[], None]
    """It is called often, and raises to abandon the work."""
    releases: Releases | None = None
    """Under noise, the only source of what may leave."""
    cohort: Sequence[int] = ()
    """The stations of the secure sum that the answer goes into, if it goes into one."""

    @property
    def is_masked(self) -> bool:
        """Whether secure aggregation hides the answer from the coordinator, so that the station must check it."""
        return bool(self.cohort)

    @property
    def fewest_honest(self) -> int:
        """The fewest stations that the answer is sure to be summed with, this one included."""
        return graph.fewest_honest(len(self.cohort)) if self.cohort else 1

    @property
    def config(self) -> Config:
        return self.setup.plan.config

    def generator(self, purpose: str) -> np.random.Generator:
        """Return random numbers that are the same whenever this station is given this round."""
        return seeds.generator(self.config.seed, purpose, self.task.round, self.station)

    def received(self) -> tuple[State, Tensors]:
        """Return the algorithm's state and the model's buffers, as the coordinator sent them."""
        return layouts.received_state(self.parts, self.config.stations.count, self.task.round)

    def own_model(self) -> Tensors:
        """Return the task's model, with this station's personal tensors if it has any."""
        model = layouts.whole_model(self.parts[layouts.MODEL])
        return self.setup.own_model(model, self.memory, self.task.last_counted)

    def site(self, buffers: Tensors | None = None) -> LocalSite:
        """Return the station's training samples as an algorithm sees them. Only training needs `buffers`."""
        return LocalSite(
            self.setup.learner,
            self.examples.train,
            size=len(self.examples.train),
            seed=seeds.derive(self.config.seed, "training", self.task.round, self.station),
            buffers=buffers or Tensors(),
            surveyed=Summand.from_arrays(self.parts.get(layouts.SURVEY, {})),
            pulse=self.pulse,
            round=self.task.round,
            personal=self.setup.personal,
        )
