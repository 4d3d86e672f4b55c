"""How many times its station's own change each change in an update is, as the algorithm declares it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedrs_common import algorithms
from fedrs_common.algorithms.base import Algorithm, Summand
from fedrs_common.config import Config
from fedrs_common.errors import InputError
from fedrs_common.tensors import Arrays
from fedrs_common.wire.codecs import CHANGES

BUFFERS = "buffer/"


@dataclass(frozen=True)
class Weighing:
    algorithm: Algorithm
    changes: tuple[str, ...]
    """The names of the changes in an update. The first is the one that moves the model."""
    is_declared: bool
    """Whether `Algorithm.weight` holds for this algorithm. Only then is the length of its first change known."""
    unclear: tuple[str, ...] = ()
    """The changes whose weight is neither declared nor clear. They are taken at their face value."""

    @classmethod
    def of(cls, algorithm: Algorithm, example: Summand) -> Self:
        """`example` is any summand that the algorithm contributes, and shows the names in all of them."""
        changes, is_declared = tuple(example.changes), _declares_weight(algorithm)
        if _is_unweighted(example):
            return cls(algorithm, changes, is_declared)
        declared = changes[:1] if is_declared else ()
        if is_declared and len(changes) > 1:
            declared = tuple(_weights(algorithm, example, changes[0]))
        return cls(algorithm, changes, is_declared, tuple(name for name in changes if name not in declared))

    def require_clear(self, config: Config) -> None:
        """Refuse a config with a feature that would have to guess a weight."""
        name, rule = config.training.algorithm, config.aggregation.rule
        first = [change for change in self.changes[:1] if change in self.unclear]
        # Under secure aggregation the stations alone keep to the bound, and need no weight for that.
        is_bounded_here = config.training.max_update_norm is not None and not config.privacy.secure_aggregation
        needs = {
            f"aggregation.rule = {rule!r}": self.unclear if rule != "mean" else (),
            "training.max_update_norm": first if is_bounded_here else (),
            "stations.schedule = 'buffered'": first if config.stations.schedule == "buffered" else (),
        }
        for feature, unclear in needs.items():
            if unclear:
                example = "a dict with a number for each change" if len(self.changes) > 1 else "that number"
                raise InputError(
                    f"{feature} needs to know what {name} multiplies its change {unclear[0]!r} by, such as a count of "
                    f"images or 1. Give the algorithm a method `weight(self, sent)` that returns {example}."
                )

    def multiples(self, update: Arrays) -> dict[str, float]:
        """Return by how many times each change and the buffers of an update have been multiplied, which may be zero.

        The keys are what their tensors' names begin with, such as "change/delta/" and "buffer/".
        """
        is_weighted = self.is_declared and self.changes
        weights = _weights(self.algorithm, Summand.from_arrays(update), self.changes[0]) if is_weighted else {}
        multiples = {f"{CHANGES}{name}/": float(weights.get(name, 1)) for name in self.changes}
        return multiples | {BUFFERS: 1.0}  # Buffers are averaged over the stations, whatever their images.

    def weight(self, update: Arrays) -> float:
        """Return the multiple of the first change of an update, or of a total."""
        return next(iter(self.multiples(update).values()))


def _weights(algorithm: Algorithm, sent: Summand, first: str) -> Mapping[str, float]:
    weight = type(algorithm).weight(algorithm, sent)  # On the instance, a setting called `weight` would hide it.
    return weight if isinstance(weight, Mapping) else {first: weight}


def _is_unweighted(summand: Summand) -> bool:
    """Whether it holds no number by which `update` could divide a weighted sum, but the count of stations."""
    has_number = any(np.ndim(value) == 0 for value in summand.statistics.values())
    return summand.counts.keys() <= {"stations"} and not has_number


def _declares_weight(algorithm: Algorithm) -> bool:
    """`contribute` multiplies by a weight and `update` divides by it, so either of them holds a subclass to it.

    A plug-in that replaces both may weigh in any way, and does not inherit `weight`.
    """

    def definer(method: str) -> type:
        return next(kind for kind in type(algorithm).__mro__ if method in vars(kind))

    declarer = definer("weight")
    return declarer is not Algorithm and any(
        issubclass(declarer, kind) or kind.__module__.startswith(f"{algorithms.__name__}.")
        for kind in (definer("contribute"), definer("update"))
    )
