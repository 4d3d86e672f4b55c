"""Which stations of a secure sum share masks with each other, and how many of them must survive."""

import hashlib
import math
from collections.abc import Collection, Iterable

SMALLEST_SUM = 3
LARGEST_COMPLETE = 31
"""Up to this many stations, each is the neighbour of every other."""


def threshold(members: int) -> int:
    """Return more than two thirds of them, so that two lists of survivors cannot both gather enough signatures."""
    return max(SMALLEST_SUM, 2 * members // 3 + 1)


def fewest_honest(members: int) -> int:
    """Return the fewest honest stations in an opened sum, if under a third of the cohort aid the coordinator."""
    return threshold(members) - (members - 1) // 3


def exclude_each_other(cohort: Collection[int], other: Collection[int]) -> bool:
    """Whether the sums of two cohorts cannot both be opened, if each honest station confirms only one."""
    in_both = threshold(len(cohort)) + threshold(len(other)) - len({*cohort, *other})
    return in_both > (min(len(cohort), len(other)) - 1) // 3


class Graph:
    """Stations on a circle in an order that the sum's id fixes, each joined to the nearest on both sides.

    This is the Harary graph of Bell et al., "Secure Single-Server Aggregation with (Poly)Logarithmic
    Overhead", 2020.
    """

    def __init__(self, cohort: Collection[int], sum_id: bytes) -> None:
        self._circle = sorted(cohort, key=lambda station: hashlib.sha256(b"%d:" % station + sum_id).digest())
        self._places = {station: place for place, station in enumerate(self._circle)}
        self._reach = math.ceil(3 * math.log2(max(len(cohort), 2)))
        self.fewest_survivors = threshold(len(cohort))
        self.threshold = threshold(min(len(cohort), 2 * self._reach + 1))
        """How many of a neighbourhood it takes to rebuild a secret."""

    def neighbourhood(self, station: int) -> set[int]:
        """The station and its neighbours, who hold the shares of its secrets."""
        place, size = self._places[station], len(self._circle)
        return {self._circle[(place + offset) % size] for offset in range(-self._reach, self._reach + 1)}

    def supports(self, owners: Iterable[int], holders: Collection[int]) -> bool:
        """Whether enough of `holders` are left to rebuild the secrets of each of `owners`, and to open the sum."""
        present = set(holders)
        enough = len(present) >= self.fewest_survivors
        return enough and all(len(self.neighbourhood(owner) & present) >= self.threshold for owner in owners)
