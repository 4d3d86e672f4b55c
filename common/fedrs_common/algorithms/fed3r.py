"""Fed3R. Fanì et al., "Accelerating Heterogeneous Federated Learning with Closed-form Classifiers", 2024."""

from dataclasses import replace
from types import MappingProxyType

import numpy as np
from pydantic import PositiveFloat

from fedrs_common.algorithms import ridge as ridges
from fedrs_common.algorithms.base import Algorithm, Memory, Settings, Site, State, Summand
from fedrs_common.tensors import Tensors


class Fed3R(Algorithm):
    """Ridge regression from frozen features to one-hot labels. It needs only sums, so no partition can hurt it."""

    closed_form = True
    class_axes = MappingProxyType({"cross": 1, "classes": 0})

    ridge: PositiveFloat | None = None
    """The penalty for each image, on standardised features. Left out, generalised cross-validation picks it."""

    def check(self, config: Settings) -> None:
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
        regression = ridges.standardise(sums["gram"], sums["cross"], sums["classes"])
        ridge = self.ridge or ridges.choose(regression)
        weight, bias = ridges.solve(regression, ridge)
        # Regression scores lie near 0 and 1. Scaled by their expected error, their softmax is a usable confidence.
        error = ridges.expected_error(regression, ridge)
        sharpness = 4 / max(np.sqrt(error) * error, 0.04)
        head = Tensors({"head.weight": weight, "head.bias": bias}) * sharpness
        private = {"sums": sums, "solved": Tensors(ridge=np.array(ridge))}
        return replace(state, weights=head.map(lambda array: array.astype(np.float32)), private=private)

    def describe(self, state: State) -> dict[str, float]:
        if "sums" not in state.private:
            return {}
        sums = state.private["sums"]
        if "solved" in state.private:
            ridge = state.private["solved"]["ridge"].item()
        else:
            ridge = self.ridge or _ridge_of_release_1(sums)
        return {"ridge": ridge, "train_images": round(sums["classes"].sum().item())}


def _ridge_of_release_1(sums: Tensors) -> float:
    """Release 1 did not store the ridge that its head was solved with. It took the best of all the candidates."""
    regression = ridges.standardise(sums["gram"], sums["cross"], sums["classes"])
    return ridges.best_of(regression, ridges.CANDIDATES)
