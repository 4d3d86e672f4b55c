"""Calling an algorithm's `update`, which may be a plug-in's, and checking what it gives."""

import numpy as np

from fedrs_common.algorithms.base import Algorithm, State, Summand
from fedrs_common.errors import InputError
from fedrs_common.tensors import Arrays, first_not_finite, flatten
from fedrs_server.run.failures import DivergedError


def updated(algorithm: Algorithm, state: State, total: Arrays) -> State:
    with np.errstate(all="ignore"):
        following = algorithm.update(state, Summand.from_arrays(total))
    if not isinstance(following, State):
        name, given = type(algorithm).__name__, type(following).__name__
        raise InputError(f"`update` of {name} gives {given}. Return a State, as state.moved does.")
    for tensors in (following.weights, flatten(following.shared), flatten(following.private)):
        require_finite(tensors, state.round)
    return following


def require_finite(tensors: Arrays, round: int) -> None:
    if name := first_not_finite(tensors):
        raise DivergedError(round, f"tensor {name!r} became NaN or infinite")
