"""Scoring a model on the station's own held-out images."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from fedrs_client.work.setup import initial_network
from fedrs_client.work.worker import Worker
from fedrs_common.features.examples import Examples
from fedrs_common.models import network
from fedrs_common.tasks.base import ClassScore, balanced_accuracy
from fedrs_common.tasks.intervals import Interval
from fedrs_common.tensors import Tensors
from fedrs_common.training import model_file
from fedrs_common.training.learner import Learner

_NEVER = -1e30
"""The bias of a class that a model does not have."""


@dataclass(frozen=True)
class Scores:
    accuracy: float
    by_class: dict[str, ClassScore]
    figure: float
    """The task's first."""
    interval: Interval

    @property
    def balanced_accuracy(self) -> float | None:
        return balanced_accuracy(self.by_class.values())


def of_weights(learner: Learner, held_out: Examples, model: Tensors) -> Scores | None:
    """Score the weights on held-out images, or return None if there are none."""
    metrics = learner.task.metrics(learner.score(held_out, model)[0])
    if metrics is None:
        return None
    by_class = {score.name: score for score in learner.task.class_scores(metrics.details)}
    figure = metrics.details.get(learner.task.headline[0], metrics.accuracy)
    return Scores(metrics.accuracy, by_class, figure, Interval(*metrics.details["interval"]))


def of_file(file: Path, worker: Worker, device: torch.device) -> Scores | None:
    """The file's classes may differ from those by which the station's images are labelled. They are matched by name."""
    plan = worker.setup.plan
    blueprint, _, _, tensors, *_ = model_file.read(file)
    classes = tuple(dict.fromkeys([*plan.blueprint.classes, *blueprint.classes]))
    widened = plan.blueprint.model_copy(update={"classes": classes})
    module = initial_network(plan.model_copy(update={"blueprint": widened}))
    layout = network.layout(module)
    model = Tensors({name: tensors[name] for name in layout})
    if classes != blueprint.classes:
        *_, weight, bias = layout
        rows = [classes.index(name) for name in blueprint.classes]
        for name, filler in ((weight, 0.0), (bias, _NEVER)):
            model[name] = np.full(layout[name].shape, filler, layout[name].dtype)
            model[name][rows] = tensors[name]
    return of_weights(Learner(module, widened, plan.config.training, device), worker.examples.held_out, model)
