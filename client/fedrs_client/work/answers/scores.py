"""How well the task's model does on the station's samples."""

import numpy as np

from fedrs_client.work.job import Job
from fedrs_common.protocol import layouts
from fedrs_common.protocol.agreement import MOST_IMAGES, Agreement
from fedrs_common.tensors import Tensors
from fedrs_common.wire.chunks import require_finite
from fedrs_common.wire.codecs import Encoding


def answer(job: Job, encoding: Encoding) -> Tensors:
    """Score the model on the samples that the station holds out."""
    setup, held_out, train = job.setup, job.examples.held_out, len(job.examples.train)
    counts, loss = setup.learner.score(held_out, job.own_model(), job.pulse)
    scores = require_finite(layouts.scores(layouts.sendable_counts(setup.plan, counts), loss, train))
    if job.is_masked:
        setup.encodings.checks.check_scores(scores, len(held_out), train)
    return encoding.shrink(scores, job.generator("rounding"))


def agreement(job: Job) -> Tensors:
    """Measure how well the model follows the station's training labels, if a rule asks that ahead of an update."""
    examples, config = job.examples.train, job.config
    can_be_given = config.disclosure.metrics and config.data.task == "classify" and len(examples)
    if not (job.task.wants_agreement and can_be_given):
        return Tensors()
    rows = np.sort(job.generator("agreement").permutation(len(examples))[:MOST_IMAGES])
    with np.errstate(all="ignore"):
        logits = job.setup.learner.logits(examples, job.own_model(), rows, job.pulse)
        found = Agreement.of(logits, examples.labels[rows])
    return found.to_tensors() if found else Tensors()
