"""Every answer under noise. All that it holds of the station's samples comes from `Releases`."""

from fedrs_client.work.job import Job
from fedrs_common.algorithms.base import Summand
from fedrs_common.privacy.masks import ProtocolError
from fedrs_common.protocol import layouts
from fedrs_common.solve.noisy import shared
from fedrs_common.tensors import Tensors, under
from fedrs_common.wire.chunks import require_finite
from fedrs_common.wire.codecs import Encoding
from fedrs_proto.v1.coordinator_pb2 import PHASE_EVALUATE, PHASE_SURVEY


def answer(job: Job, encoding: Encoding) -> Tensors:
    return encoding.shrink(require_finite(_released(job)), job.generator("rounding"))


def _released(job: Job) -> Tensors:
    releases = job.releases
    assert releases is not None
    if job.task.phase == PHASE_EVALUATE:
        return layouts.scores(releases.scores(job.setup.learner, job.own_model(), job.pulse), 0.0)
    if not job.cohort:
        if job.task.phase == PHASE_SURVEY:
            raise ProtocolError("without masks, a station's survey stays with it")
        return layouts.untrained_update(Summand(packed=releases.statistics(job.pulse).packed()))
    if job.task.phase == PHASE_SURVEY:
        return Summand(statistics=releases.survey(job.pulse)).to_arrays()
    batch = releases.masked_batch(under("statistic", job.parts[layouts.SURVEY]), job.cohort, job.pulse)
    return layouts.untrained_update(Summand(packed=shared.packed(batch)))
