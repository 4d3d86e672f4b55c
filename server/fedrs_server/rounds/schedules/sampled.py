"""Who takes part in a round."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fedrs_common import seeds


@dataclass(frozen=True)
class Draw:
    """One attempt at a round. It is saved before any station hears of it, so a restart takes it up again."""

    round: int
    attempt: int
    live: list[int]
    cohort: list[int]
    withheld: list[int]
    earlier: list[dict[str, Any]] = field(default_factory=list)
    """The cohort and the dropouts of each attempt that missed its quorum."""


def choose(seed: int, round: int, attempt: int, live: Sequence[int], size: int, drop: int) -> tuple[list[int], ...]:
    """Return a cohort from the live stations, and those of it that are to withhold their update."""
    cohort = seeds.generator(seed, "cohort", round, attempt).permutation(sorted(live))[:size].tolist()
    return sorted(cohort), sorted(cohort[:drop])
