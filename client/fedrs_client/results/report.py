"""report.html: the federation's model on the station's own images, beside the station alone, and what has left."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any

import jinja2
import torch

from fedrs_client.results import alone, audit, scores
from fedrs_client.results.alone import Alone
from fedrs_client.results.scores import Scores
from fedrs_client.store.state_folder import StateFolder
from fedrs_client.work.worker import Worker
from fedrs_common import pages, storage
from fedrs_common.errors import FedrsError
from fedrs_proto.v1.coordinator_pb2 import Edition

log = logging.getLogger(__name__)

_FEW_IMAGES = 20


@dataclass(frozen=True)
class Report:
    worker: Worker
    state: StateFolder
    name: str
    device: torch.device
    train_alone: bool
    weights: str | None
    """Pretrained weights to train alone from."""

    def write(self, edition: Edition) -> None:
        """Write the report with all that is quick to work out."""
        if self.worker.setup.algorithm.closed_form:
            self._try(edition, partial(alone.solved, self.worker))
        elif self.train_alone:
            self._try(edition, "it is trained when the run is over, and this page is then written again.")
        else:
            self._try(edition, "not measured, as that takes training. Start the station with --train-alone for it.")

    def complete(self, edition: Edition) -> None:
        """Write it again, with what takes too long while there may be tasks."""
        if self.train_alone and not self.worker.setup.algorithm.closed_form and len(self.worker.examples.held_out):
            self._try(edition, partial(alone.trained, self.worker, edition.round, self.weights))

    def _try(self, edition: Edition, by_itself: Callable[[], Alone] | str) -> None:
        try:
            self._write(edition, by_itself)
        except Exception as error:  # Whatever it is, the station has its model, and the run needs it to go on.
            explained = isinstance(error, FedrsError | OSError)
            log.warning("Cannot write %s: %s. The model is unharmed", self.state.report, error, exc_info=not explained)

    def _write(self, edition: Edition, by_itself: Callable[[], Alone] | str) -> None:
        together = scores.of_file(self.state.model, self.worker, self.device)
        apart, how = self._alone(by_itself) if together else (None, "")
        page = _template().render(self._facts(edition), together=together, apart=apart, how=how)
        storage.write_text(self.state.report, page)
        if together is None:
            log.info("This station holds no images out, so it has no accuracy of its own. See %s", self.state.report)
        else:
            images, beside = len(self.worker.examples.held_out), f", and {apart.figure:.1%} alone" if apart else ""
            figures = f"{self.worker.setup.learner.task.headline[1]} is {together.figure:.1%}{beside}"
            sure = f"The federation's 95% interval here is {together.interval}"
            log.info(
                "On this station's %d held-out images the %s. %s. See %s", images, figures, sure, self.state.report
            )

    def _alone(self, by_itself: Callable[[], Alone] | str) -> tuple[Scores | None, str]:
        if isinstance(by_itself, str):
            return None, by_itself
        try:
            own = by_itself()
        except FedrsError as error:
            log.warning("This station reaches no model alone: %s", error)
            return None, f"this station reaches no model by itself, as {error}."
        return scores.of_weights(self.worker.setup.learner, self.worker.examples.held_out, own.model), own.how

    def _facts(self, edition: Edition) -> dict[str, Any]:
        plan, examples = self.worker.setup.plan, self.worker.examples
        task = self.worker.setup.encodings.checks.task
        train_counts = task.in_own_units(task.class_counts(examples.train.labels).tolist())
        return {
            "station": self.state.station,
            "name": self.name,
            "plan": plan,
            "task": task,
            "edition": edition,
            "personal": bool(self.worker.setup.personal),
            "overall": edition.accuracy if edition.HasField("accuracy") else None,
            "headline": edition.headline if edition.HasField("headline") else None,
            "held_out": len(examples.held_out),
            "trained_on": dict(zip(plan.blueprint.classes, train_counts, strict=True)),
            "audit": audit.of(self.state),
            "few": _FEW_IMAGES,
            "written": datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        }


@cache
def _template() -> jinja2.Template:
    return pages.environment(jinja2.PackageLoader(__package__, ".")).get_template("report.html")
