"""Fed3R. Fanì et al., "Accelerating Heterogeneous Federated Learning with Closed-form Classifiers", 2024."""

from collections.abc import Iterator
from dataclasses import replace
from types import MappingProxyType
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat

from fedrs_common.algorithms import ridge as ridges
from fedrs_common.algorithms import scatter
from fedrs_common.algorithms.base import Algorithm, Memory, Settings, Site, State, Summand
from fedrs_common.tensors import Array, Tensors


class Fed3R(Algorithm):
    """Ridge regression from frozen features to one-hot labels. It needs only sums, so no partition can hurt it."""

    closed_form = True
    class_axes = MappingProxyType({"cross": 1, "classes": 0})
    settings_since = MappingProxyType({"rounded": 2, "balance": 2})

    ridge: PositiveFloat | None = None
    """The penalty for each image, on standardised features. Left out, generalised cross-validation picks it."""
    rounded: bool = False
    """Whether the statistics travel rounded and packed."""
    balance: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Each class's targets are divided by its share of the images to this power."""

    def under_masks(self) -> Algorithm:
        return _MaskedRounded(**self.model_dump()) if self.rounded else self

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

    def pack(self, summand: Summand, surveyed: Summand) -> Summand:
        return Summand(packed=scatter.to_factor(_sums(summand))) if self.rounded else summand

    def unpack(self, sent: Summand) -> Summand:
        return Summand(statistics=scatter.from_factor(sent.packed)) if self.rounded else sent

    def update(self, state: State, total: Summand) -> State:
        sums = _sums(total) + state.private.get("sums", 0.0)
        regression = ridges.standardise(ridges.Sums.of_classes(**sums), rounded=self.rounded)
        ridge = self.ridge or ridges.choose(regression)
        weight, bias = ridges.solve(regression, ridge)
        if self.balance:
            emphasis = ridges.emphasis(regression.prior, self.balance)
            weight, bias = weight * emphasis[:, None], bias * emphasis
        # Regression scores lie near 0 and 1. Scaled by their expected error, their softmax is a rough confidence.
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


class _MaskedRounded(Fed3R):
    """Each cohort has a survey and a grid of its own, so one that comes later depends on no other."""

    def survey(self, site: Site) -> Summand:
        moments = sum(np.stack([batch.sum(axis=0), np.square(batch).sum(axis=0)]) for batch in _wide(site))
        return Summand(statistics={"spread": scatter.spread(site.size, *np.asarray(moments))})

    def pack(self, summand: Summand, surveyed: Summand) -> Summand:
        return Summand(packed=scatter.to_residues(_sums(summand), _sums(surveyed)["spread"]))

    def unpack(self, sent: Summand) -> Summand:
        return Summand(statistics=scatter.from_residues(sent.packed))


def _wide(site: Site) -> Iterator[Array]:
    return (batch.astype(np.float64) for batch, _ in site.features())


def _sums(summand: Summand) -> Tensors:
    return Tensors({name: np.asarray(value, np.float64) for name, value in summand.statistics.items()})


def _ridge_of_release_1(sums: Tensors) -> float:
    """Release 1 did not store the ridge that its head was solved with. It took the best of all the candidates."""
    regression = ridges.standardise(ridges.Sums.of_classes(**sums))
    return ridges.best_of(regression, ridges.CANDIDATES)
