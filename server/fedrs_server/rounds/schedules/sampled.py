"""Rounds of a cohort that the seed draws from the live stations."""

from fedrs_server.fleet import Fleet
from fedrs_server.rounds.schedules.base import Gathered, Schedule
from fedrs_server.run.cohorts import Cohorts
from fedrs_server.run.resources import Resources
from fedrs_server.store.checkpoints import Checkpoint


class Sampled(Schedule):
    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._cohorts = Cohorts(resources)

    def gather(self, fleet: Fleet, checkpoint: Checkpoint) -> Gathered:
        delivered = self._cohorts.gather(fleet, checkpoint)
        assert delivered is not None, "nothing makes it give up"
        draw, updates = delivered
        gathered = Gathered.of(draw, updates)
        if updates.spoilt:
            gathered.progress["spoilt_rounds"] = [*checkpoint.progress.spoilt_rounds, draw.round]
        return gathered
