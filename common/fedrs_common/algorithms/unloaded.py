"""What stands in a config for somebody's own algorithm, so that a plan or a run folder can be read without its code."""

from typing import Any

from fedrs_common.algorithms.base import Algorithm, Memory, Site, State, Summand
from fedrs_common.errors import InputError


class Unloaded(Algorithm):
    name: str
    settings: dict[str, Any]

    def spelled_out(self) -> dict[str, Any]:
        return self.settings

    def contribute(self, state: State, memory: Memory, site: Site) -> Summand:
        raise self._refusal()

    def update(self, state: State, total: Summand) -> State:
        raise self._refusal()

    def _refusal(self) -> InputError:
        return InputError(f"The algorithm {self.name} was not named on this machine, so it cannot run here.")
