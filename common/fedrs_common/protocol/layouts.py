"""The tensors that a round exchanges, and the layout that each side expects of the other's."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedrs_common.algorithms.base import Algorithm, Fit, State, Summand
from fedrs_common.config import Config
from fedrs_common.protocol.plan import Plan
from fedrs_common.tensors import Array, Arrays, Layout, Tensors, flatten, layout_of, prefixed, under, unflatten
from fedrs_proto.v1 import coordinator_pb2 as pb

MODEL, SHARED, SURVEY = "model", "shared", "survey"
BOUNDED = "metric/bounded"
_MOST_MASKED_CLASSES = 100


def model_part(weights: Arrays, buffers: Arrays) -> Tensors:
    return flatten({"weight": weights, "buffer": buffers})


def received_state(parts: Mapping[str, Arrays], stations: int) -> tuple[State, Tensors]:
    """Rebuild the algorithm's public state and the model's buffers from a task's parts."""
    state = State(under("weight", parts[MODEL]), stations, unflatten(parts.get(SHARED, {})))
    return state, under("buffer", parts[MODEL])


def update(summand: Summand, buffers: Arrays, loss_sum: float, images: int, bounded: bool | None = None) -> Tensors:
    """Add what bypasses the algorithm. Counters such as num_batches_tracked mean nothing averaged, and stay."""
    floating = {name: array for name, array in buffers.items() if array.dtype.kind == "f"}
    metrics = {"loss": np.asarray(loss_sum, np.float64), "images": np.asarray(images, np.int64)}
    if bounded is not None:
        metrics["bounded"] = np.asarray(bounded, np.int64)
    return Tensors({**summand.to_arrays(), **prefixed("buffer", floating), **prefixed("metric", metrics)})


def scores_briefly(config: Config) -> bool:
    """A confusion matrix is mostly zeros, which pack to nothing unless they are masked."""
    return config.privacy.secure_aggregation and len(config.classes) > _MOST_MASKED_CLASSES


def margins(confusion: Array) -> Array:
    """For each class: how many images were right, how many it has, and how many were taken for it."""
    return np.stack([confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)])


def scores(confusion: Array, loss_sum: float, train_images: int = 0, *, brief: bool = False) -> Tensors:
    counts = {"margins": margins(confusion)} if brief else {"confusion": confusion}
    metrics = {name: array.astype(np.int64) for name, array in counts.items()}
    metrics |= {"loss": np.asarray(loss_sum, np.float64), "images": np.asarray(train_images, np.int64)}
    return prefixed("metric", metrics)


@dataclass(frozen=True)
class Layouts:
    parts: Mapping[str, Layout]
    answers: Mapping[pb.Phase.ValueType, Layout]

    @staticmethod
    def of(plan: Plan, algorithm: Algorithm, weights: Tensors, buffers: Tensors) -> "Layouts":
        """Find them by running the algorithm on a site with no data, so that it need not declare them."""
        classes = len(plan.blueprint.classes)
        state = algorithm.start(weights, plan.config.stations.count)
        site = _BlankSite(np.ones(classes, np.int64), plan.width)
        survey = algorithm.survey(site)
        site.surveyed = survey or Summand()
        surveyed = layout_of(site.surveyed.to_arrays())
        bounded = None if plan.config.training.max_update_norm is None else False
        summand = algorithm.contribute(state, {}, site)
        return Layouts(
            parts={
                MODEL: layout_of(model_part(weights, buffers)),
                SHARED: layout_of(flatten(state.shared)),
                SURVEY: surveyed,
            },
            answers={
                pb.PHASE_SURVEY: surveyed,
                pb.PHASE_TRAIN: layout_of(
                    summand.to_arrays() if plan.config.private else update(summand, buffers, 0.0, 0, bounded)
                ),
                pb.PHASE_EVALUATE: layout_of(
                    scores(np.zeros((classes, classes)), 0.0, brief=scores_briefly(plan.config))
                ),
            },
        )


@dataclass
class _BlankSite:
    class_counts: Array
    width: int
    size: int = 1
    lr: float = 1.0
    surveyed: Summand = field(default_factory=Summand)

    def fit(self, weights: Tensors, prox: float = 0.0, shift: Any = None, extra_loss: Any = None) -> Fit:
        return Fit(weights.zeros(), 1.0)

    def embedder(self, weights: Tensors) -> Callable[[Any], Any]:
        return lambda inputs: inputs

    def features(self) -> Iterator[tuple[Array, Array]]:
        yield np.zeros((1, self.width), np.float32), np.zeros(1, np.int64)
