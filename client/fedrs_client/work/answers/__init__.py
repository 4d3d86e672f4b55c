"""The kinds of answer that a station gives, one in each file, and the choice among them.

Each turns a job into tensors in the encoding that it is given: a codec's, or the integers of a secure sum.
"""

from collections.abc import Callable

import numpy as np

from fedrs_client.work.answers import noisy, private, scores, statistics, survey, trained
from fedrs_client.work.answers.scores import agreement
from fedrs_client.work.job import Job
from fedrs_common.tensors import Tensors
from fedrs_common.wire.codecs import Encoding
from fedrs_proto.v1.coordinator_pb2 import PHASE_SURVEY, PHASE_TRAIN

__all__ = ["agreement", "encoded"]


def encoded(job: Job, encoding: Encoding, *, gauge: bool = False) -> Tensors:
    """Work out the answer to a job. With `gauge`, a secure sum asks only how large the round's updates will be."""
    with np.errstate(all="ignore"):  # Each kind checks that its values are finite.
        return _kind(job, gauge)(job, encoding)


def _kind(job: Job, gauge: bool) -> Callable[[Job, Encoding], Tensors]:
    if job.config.noised:
        return noisy.answer
    if job.config.private:
        return private.answer
    if gauge:
        return trained.gauge
    if job.task.phase == PHASE_TRAIN:
        return statistics.answer if job.setup.encodings.layouts.statistics_only else trained.answer
    return survey.answer if job.task.phase == PHASE_SURVEY else scores.answer
