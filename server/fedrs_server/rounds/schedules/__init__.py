"""Schedules: who is asked, and when a round or the run is over. One file for each, and a line for it in `BUILT_IN`."""

from fedrs_server.rounds.schedules.base import Gathered, Means, Schedule
from fedrs_server.rounds.schedules.buffered import Buffered
from fedrs_server.rounds.schedules.once import Once
from fedrs_server.rounds.schedules.private import Private
from fedrs_server.rounds.schedules.sampled import Sampled
from fedrs_server.rounds.schedules.standing import Standing
from fedrs_server.rounds.schedules.standing_masked import StandingMasked

__all__ = ["BUILT_IN", "Gathered", "Means", "Schedule", "create"]

BUILT_IN: dict[str, type[Schedule]] = {
    "sampled": Sampled,
    "once": Once,
    "private": Private,
    "buffered": Buffered,
    "standing": Standing,
    "standing-masked": StandingMasked,
}


def create(means: Means) -> Schedule:
    return BUILT_IN[means.config.schedule](means)
