"""The classes' means, from the noisy means of stations that tell different classes apart."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from fedrs_common.solve.noisy.statistics import NoisyStatistics
from fedrs_common.tensors import Array

_STEPS = 50
_DOUBT_OF_A_MIXTURE = 0.02
"""A coarse label's classes may be mixed otherwise at its station. That is taken as this share of the means' spread."""


def joined(parts: Sequence[tuple[Array, NoisyStatistics]]) -> NoisyStatistics:
    """Fit the classes' means to those of the labels, each of which is a mixture of its classes'."""
    total = reduce(add, (part for _, part in parts))
    labels = [np.intersect1d(firsts, np.flatnonzero(part.is_known)) for firsts, part in parts]
    members = np.vstack([firsts == own[:, None] for (firsts, _), own in zip(parts, labels, strict=True)])
    if len(members) < 2:
        return total
    counts, means, variances = (
        np.concatenate([getattr(part, name)[own] for (_, part), own in zip(parts, labels, strict=True)])
        for name in ("counts", "means", "mean_variances")
    )
    by_class = np.ones(members.shape[1])
    for _ in range(_STEPS):  # The likeliest counts, if all stations have the same shares of the classes.
        mixtures = members * (by_class + 1) / (members @ (by_class + 1))[:, None]
        by_class = counts @ mixtures
    sureness = 1 / variances / (1 / variances).sum()
    offsets = means - (centre := sureness @ means)
    spread = float(max(sureness @ (np.square(offsets).mean(axis=1) - variances), variances.min() / 100))
    spread *= sureness @ members.sum(axis=1)  # Classes lie further apart than their mixtures do.
    doubts = variances + _DOUBT_OF_A_MIXTURE * spread * (members.sum(axis=1) > 1)
    fit = np.linalg.solve((mixtures.T / doubts) @ mixtures + np.eye(len(by_class)) / spread, mixtures.T / doubts)
    return replace(
        total,
        class_sums=by_class[:, None] * (centre + fit @ offsets),
        weights=by_class,
        variances=np.square(by_class) * (np.square(fit) @ variances),
        counts=by_class,
    )
