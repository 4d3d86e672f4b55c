"""A trained update under differential privacy: its changes alone, clipped, and perhaps with noise."""

from dataclasses import replace

from fedrs_client.work import clipping
from fedrs_client.work.job import Job
from fedrs_common.privacy.masks import ProtocolError
from fedrs_common.protocol import layouts
from fedrs_common.tensors import Tensors
from fedrs_common.wire.codecs import Encoding
from fedrs_proto.v1.coordinator_pb2 import PHASE_TRAIN


def answer(job: Job, encoding: Encoding) -> Tensors:
    if job.task.phase != PHASE_TRAIN:
        raise ProtocolError("under differential privacy a station sends nothing but its clipped update")
    state, buffers = job.received()
    site = replace(job.site(buffers), size=1)  # Every station counts for one, whatever its images.
    changes = layouts.changes_alone(job.setup.algorithm.contribute(state, {}, site))
    return clipping.encode(changes, encoding, job.generator("rounding"), job.config.privacy, job.fewest_honest)
