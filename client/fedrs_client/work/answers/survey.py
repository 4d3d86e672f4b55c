"""The few numbers that an algorithm has summed over a cohort before its stations send their updates."""

from fedrs_client.work.job import Job
from fedrs_common.algorithms.base import Summand
from fedrs_common.tensors import Tensors
from fedrs_common.wire.chunks import require_finite
from fedrs_common.wire.codecs import Encoding


def answer(job: Job, encoding: Encoding) -> Tensors:
    site, checks = job.site(), job.setup.encodings.checks
    survey = require_finite((job.setup.algorithm.survey(site) or Summand()).to_arrays())
    if job.is_masked:
        checks.check_survey(survey, checks.sender(site.size, round=site.round))
    return encoding.shrink(survey, job.generator("rounding"))
