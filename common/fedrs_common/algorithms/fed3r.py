"""Fed3R. Fanì et al., "Accelerating Heterogeneous Federated Learning with Closed-form Classifiers", 2024."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat

from fedrs_common.algorithms import possible_sums, scatter
from fedrs_common.algorithms import ridge as ridges
from fedrs_common.algorithms.base import Algorithm, Memory, Sender, Settings, Site, State, Summand
from fedrs_common.errors import ImpossibleError
from fedrs_common.tensors import Array, Arrays, Tensors, summed

_SURE_LOGIT = 5.0
"""That of a label whose regression gives 1."""


class Fed3R(Algorithm):
    """Ridge regression from frozen features to labels. It needs only sums, so no partition can hurt it."""

    closed_form = True
    class_axes = MappingProxyType({"cross": 1, "classes": 0})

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
        sums = summed(_products(rows.astype(np.float64), targets) for rows, targets in site.regression())
        # The count and the sum of the features follow from these, as each row's targets add up to its weight.
        return Summand(statistics={**sums, "gram": sums["gram"][np.triu_indices(len(sums["gram"]))]})

    def pack(self, summand: Summand, surveyed: Summand) -> Summand:
        if not self.rounded:
            return summand
        # Where a row has several targets, their means explain little, and the head rests on the scatter itself.
        finer = 1 if np.ndim(summand.statistics["classes"]) == 1 else 8
        return Summand(packed=_flatly(partial(scatter.to_factor, finer=finer), _sums(summand)))

    def unpack(self, sent: Summand) -> Summand:
        return Summand(statistics=_flatly(scatter.from_factor, sent.packed)) if self.rounded else sent

    def require_possible(self, sent: Summand, sender: Sender) -> None:
        sums = _sums(sent)
        if (sums["classes"] < 0).any():
            raise ImpossibleError("its statistics count fewer than no images of a class")
        if sender.images is not None:
            sender.task.require_targets(sums["classes"], sender.images, sender.class_counts)
        # A rounded masked sum has errors as large as many a fault. Its stations have checked their own.
        possible_sums.require(_flat(sums), sender.error, whole=not (self.rounded and sender.error))

    def update(self, state: State, total: Summand) -> State:
        sums = _sums(total) + state.private.get("sums", 0.0)
        targets, outputs = sums["classes"].shape, state.weights["head.bias"].shape
        # A row's weight is shared among several choices: one for each cell, or a yes or no for each class.
        is_yes_or_no = targets != outputs
        choices = math.prod(outputs if is_yes_or_no else outputs[1:])
        whole = ridges.Sums.of_classes(**_flat(sums))
        regression = ridges.standardise(whole._replace(squares=whole.squares / choices), rounded=self.rounded)
        ridge = self.ridge or ridges.choose(regression)
        weight, bias = ridges.solve(regression, ridge)
        if self.balance:
            emphasis = ridges.emphasis(regression.prior, self.balance)
            weight, bias = weight * emphasis[:, None], bias * emphasis
        head = Tensors({"head.weight": weight.reshape(*targets, -1), "head.bias": bias.reshape(targets)}) * choices
        # Regression scores lie near 0 and 1. Scaled by their expected error, their softmax is a rough confidence.
        error = ridges.expected_error(regression, ridge) * choices
        if is_yes_or_no:
            head = head.map(lambda array: _SURE_LOGIT * (array[:, 1] - array[:, 0]))
        else:
            head = head * (4 / max(np.sqrt(error) * error, 0.04))
        private = {"sums": sums, "solved": Tensors(ridge=np.array(ridge))}
        return replace(state, weights=head.map(lambda array: array.astype(np.float32)), private=private)

    def describe(self, state: State) -> dict[str, float]:
        if "solved" not in state.private:
            return {}
        sums, ridge = state.private["sums"], state.private["solved"]["ridge"].item()
        counts_images = state.weights["head.bias"].ndim == 1  # Or else places in them.
        return {"ridge": ridge, **({"train_images": round(sums["classes"].sum().item())} if counts_images else {})}


class _MaskedRounded(Fed3R):
    """Each cohort has a survey and a grid of its own, so one that comes later depends on no other."""

    def survey(self, site: Site) -> Summand:
        parts = (_moments(rows.astype(np.float64), _weights(targets)) for rows, targets in site.regression())
        moments = summed(parts)
        spread = scatter.spread(round(moments["rows"].item()), moments["total"], moments["squares"])
        return Summand(statistics={"spread": spread})

    def pack(self, summand: Summand, surveyed: Summand) -> Summand:
        to_residues = partial(scatter.to_residues, surveyed=_sums(surveyed)["spread"])
        return Summand(packed=_flatly(to_residues, _sums(summand)))

    def unpack(self, sent: Summand) -> Summand:
        return Summand(statistics=_flatly(scatter.from_residues, sent.packed))


def _weights(targets: Array) -> Array:
    return np.asarray(targets.sum(axis=tuple(range(1, targets.ndim))))


def _products(rows: Array, targets: Array) -> Tensors:
    weighted = rows * np.sqrt(_weights(targets))[:, None]
    cross = rows.T @ targets.reshape(len(rows), math.prod(targets.shape[1:]))
    return Tensors(gram=weighted.T @ weighted, cross=cross.reshape(-1, *targets.shape[1:]), classes=targets.sum(axis=0))


def _moments(rows: Array, weights: Array) -> Tensors:
    return Tensors(rows=np.asarray(weights.sum()), total=weights @ rows, squares=weights @ np.square(rows))


def _flat(sums: Arrays) -> Tensors:
    """With all targets along one axis."""
    flat = Tensors(sums, classes=sums["classes"].ravel())
    return Tensors(flat, cross=sums["cross"].reshape(len(sums["cross"]), -1)) if "cross" in sums else flat


def _flatly(convert: Callable[[Arrays], Tensors], sums: Arrays) -> Tensors:
    """Convert them flat, and give the targets their shape back."""
    converted, shape = convert(_flat(sums)), sums["classes"].shape
    converted["classes"] = converted["classes"].reshape(shape)
    return Tensors(converted, cross=converted["cross"].reshape(-1, *shape)) if "cross" in converted else converted


def _sums(summand: Summand) -> Tensors:
    return Tensors({name: np.asarray(value, np.float64) for name, value in summand.statistics.items()})
