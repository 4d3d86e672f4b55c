"""How a sample's budget is shared among the releases that it is in."""

from typing import Protocol

from fedrs_common.privacy import gaussian

COUNT, SURVEY, BATCH = 0.01, 0.04, 0.95
"""A training sample is in one release of each kind."""
LEAST_BATCH = 0.89
"""A sample whose count and survey were for a run that came to nothing still has this much. A masked batch costs it."""
SCORES, SCORES_OF_AN_EDITION = 1 / 4, 1 / 16
"""A held-out sample pays this for each model that it scores: in a run of one edition, and in a run of many."""


class Settings(Protocol):
    """The config's section [privacy]."""

    @property
    def epsilon(self) -> float | None: ...

    @property
    def delta_or_default(self) -> float: ...


def of_sample(privacy: Settings) -> float:
    """Return the whole cost that a run asks of a sample."""
    assert privacy.epsilon is not None
    return gaussian.cost_of(privacy.epsilon, privacy.delta_or_default)
