"""The statistics for a solved head: sums over the station's features, with no training and nothing remembered."""

from fedrs_client.work.answers.packing import checked_and_packed
from fedrs_client.work.job import Job
from fedrs_common.protocol import layouts
from fedrs_common.tensors import Tensors
from fedrs_common.wire.codecs import Encoding


def answer(job: Job, encoding: Encoding) -> Tensors:
    (state, _), site = job.received(), job.site()
    statistics = job.setup.algorithm.contribute(state, {}, site)
    update = checked_and_packed(job, state, site, statistics, layouts.untrained_update)
    return encoding.shrink(update, job.generator("rounding"))
