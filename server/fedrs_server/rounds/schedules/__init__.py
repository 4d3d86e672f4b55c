"""Schedules: who trains in a round, and when the run is over. One file for each, and a line for it in `BUILT_IN`."""

from fedrs_server.rounds.schedules.base import Gathered, Schedule
from fedrs_server.rounds.schedules.buffered import Buffered
from fedrs_server.rounds.schedules.private import Private
from fedrs_server.rounds.schedules.sampled import Sampled
from fedrs_server.run.resources import Resources

__all__ = ["BUILT_IN", "Gathered", "Schedule", "create"]

BUILT_IN: dict[str, type[Schedule]] = {
    "sampled": Sampled,
    "private": Private,
    "buffered": Buffered,
}


def create(resources: Resources) -> Schedule:
    return BUILT_IN[resources.config.schedule](resources)
