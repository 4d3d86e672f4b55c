"""Refusing what no sound station could have sent. A coordinator checks with it, and so does a station itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedrs_common.algorithms import BUILT_IN
from fedrs_common.algorithms.base import Algorithm, Sender, State, Summand, effective_steps
from fedrs_common.config import Config
from fedrs_common.errors import ImpossibleError
from fedrs_common.limits import LARGEST_FLOAT32
from fedrs_common.protocol.layouts import BOUNDED, summed_scores
from fedrs_common.tasks import LearningTask, calibration, tallies
from fedrs_common.tensors import Arrays, under

VARIANCE = "running_var"


@dataclass(frozen=True)
class AnswerChecks:
    """The checks of a run's answers, which raise ImpossibleError. A number of images that is None is not known."""

    config: Config
    algorithm: Algorithm
    task: LearningTask

    def sender(
        self, images: int | None, class_counts: Sequence[int] = (), state: State | None = None, round: int = 1
    ) -> Sender:
        """Describe one station, from what it has declared and the state that it was given."""
        lr, steps = self.config.training.lr_in(round), self._steps(images)
        state = state and replace(state, round=round)
        return Sender(self.task, images, tuple(class_counts), lr, steps, state)

    def _steps(self, images: int | None) -> tuple[float, float]:
        training = self.config.training
        momentum = training.momentum if training.optimizer == "sgd" else 0.0
        if images is None:
            return effective_steps(training.epochs, momentum), math.inf
        # A last image that is left over joins the batch before it.
        fewest, most = (max(1, math.ceil(count / training.batch_size)) for count in (images - 1, images))
        return effective_steps(training.epochs * fewest, momentum), effective_steps(training.epochs * most, momentum)

    def cohort(self, total: Arrays, stations: int, error: float, round: int) -> Sender:
        """Describe the stations of a secure sum. All that is known of them is how many images they trained on."""
        is_built_in = self.config.training.algorithm in BUILT_IN  # A plug-in may count a station that did not train.
        images = (int(total.get("metric/images", 0)) or None) if is_built_in else None
        return replace(self.sender(None, round=round), images=images, stations=stations, error=error)

    def check_survey(self, survey: Arrays, sender: Sender) -> None:
        if checks_its_survey(self.algorithm):
            self.algorithm.require_possible_survey(Summand.from_arrays(survey), sender)

    def check_update(self, update: Arrays, sender: Sender) -> None:
        for name, array in under("buffer", update).items():
            if name.endswith(VARIANCE) and (array < 0).any():
                raise ImpossibleError(f"its buffer {name!r} holds a negative variance")
        if checks_its_update(self.algorithm):
            self.algorithm.require_possible(Summand.from_arrays(update), sender)
        if trained := int(update.get("metric/images", 0)):
            sender.require_images(trained, "its loss")
        _require_loss(float(update.get("metric/loss", 0)), trained)
        if update.get(BOUNDED, 0) > sender.stations:
            raise ImpossibleError(f"it counts {update[BOUNDED]} shortened updates")

    def check_scores(self, scores: Arrays, held_out: int | None = None, train: int | None = None) -> None:
        counts, loss, train_images = summed_scores(scores)
        if self.config.noised:
            if counts[tallies.VARIANCE] <= 0:
                raise ImpossibleError("its score says that it has no noise")
            return
        images, labels = self.task.scored(counts)
        if held_out is not None and images > held_out:
            raise ImpossibleError(f"its score is over {images:,} images, and it declared {held_out:,} held out")
        if train is not None and train_images > train:
            raise ImpossibleError(f"its score counts {train_images:,} training images, and it declared {train:,}")
        _require_loss(loss, images)
        calibration.require_possible(counts, labels)


def _require_loss(loss: float, images: int) -> None:
    """An image's loss is a float32, so a sum of sound ones always stays finite."""
    if not -1e-6 * images <= loss <= LARGEST_FLOAT32 * images:
        raise ImpossibleError(f"{images:,} images cannot have a loss of {np.format_float_scientific(loss, 2)}")


def checks_its_update(algorithm: Algorithm) -> bool:
    return _is_checked(algorithm, "contribute", "require_possible")


def checks_its_survey(algorithm: Algorithm) -> bool:
    return _is_checked(algorithm, "survey", "require_possible_survey")


def _is_checked(algorithm: Algorithm, sends: str, checks: str) -> bool:
    """A subclass that sends something else is not held to what its parent sends."""
    kinds = type(algorithm).__mro__
    nearest = next((kind for kind in kinds if {sends, checks} & vars(kind).keys()), Algorithm)
    return nearest is not Algorithm and checks in vars(nearest)
