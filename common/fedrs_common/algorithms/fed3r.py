"""Fed3R. Fanì et al., "Accelerating Heterogeneous Federated Learning with Closed-form Classifiers", 2024."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from pydantic import PositiveFloat

from fedrs_common.algorithms.base import Algorithm, Memory, Site, State, Summand
from fedrs_common.tensors import Array, Tensors

if TYPE_CHECKING:
    from fedrs_common.config import Config

_RIDGES = np.logspace(-4, 2, 49)


class Fed3R(Algorithm):
    """Ridge regression from frozen features to one-hot labels. It needs only sums, so no partition can hurt it."""

    closed_form = True

    ridge: PositiveFloat | None = None
    """The penalty for each image, on standardised features. Left out, generalised cross-validation picks it."""

    def check(self, config: "Config") -> None:
        if not config.model.head_only or config.head != "linear":
            raise ValueError(
                "fed3r solves for a linear head on a frozen backbone. Set model.frozen = true, with no mlp"
            )

    def contribute(self, state: State, memory: Memory, site: Site) -> Summand:
        classes, width = state.weights["head.weight"].shape
        gram, cross = np.zeros((width, width)), np.zeros((width, classes))
        for batch, labels in site.features():
            features = batch.astype(np.float64)
            gram += features.T @ features
            cross += features.T @ np.eye(classes)[labels]
        # The count and the sum of the features follow from these, as each image has one label.
        return Summand(statistics={"gram": gram[np.triu_indices(width)], "cross": cross, "classes": site.class_counts})

    def update(self, state: State, total: Summand) -> State:
        sums = Tensors({name: np.asarray(value) for name, value in total.statistics.items()})
        sums = sums + state.private.get("sums", 0.0)
        weight, bias = self._solve(sums["gram"], sums["cross"], sums["classes"])
        head = Tensors({"head.weight": weight.astype(np.float32), "head.bias": bias.astype(np.float32)})
        return replace(state, weights=head, private={"sums": sums})

    def _solve(self, upper: Array, cross: Array, classes: Array) -> tuple[Array, Array]:
        n, width = classes.sum(), len(cross)
        mean, prior = cross.sum(axis=1) / n, classes / n
        covariance = np.zeros((width, width))
        covariance[np.triu_indices(width)] = upper / n
        covariance += np.triu(covariance, 1).T - np.outer(mean, mean)
        variance = covariance.diagonal()
        # A feature that hardly varies gets no weight, so that its rounding error is not magnified.
        varies = variance > 1e-6 * variance.mean() + 1e-10 * mean**2
        scale = varies / np.sqrt(np.where(varies, variance, 1.0))

        spectrum, basis = np.linalg.eigh(covariance * np.outer(scale, scale))
        projected = basis.T @ ((cross / n - np.outer(mean, prior)) * scale[:, None])
        ridges = _RIDGES if self.ridge is None else np.array([self.ridge])
        inverse = 1 / (spectrum.clip(0) + ridges[:, None])
        explained = (inverse + ridges[:, None] * inverse**2) @ (projected**2).sum(axis=1)
        freedom = 1 + inverse @ spectrum.clip(0)
        error = (1 - prior @ prior - explained).clip(1e-12) / (1 - freedom / n).clip(1e-6) ** 2
        best = error.argmin()

        weight = (basis @ (projected * inverse[best][:, None])).T * scale
        # Regression scores lie near 0 and 1. Scaled by their expected error, their softmax is a usable confidence.
        sharpness = 4 / max(np.sqrt(error[best]) * error[best], 0.04)
        return weight * sharpness, (prior - weight @ mean) * sharpness
