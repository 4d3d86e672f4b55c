"""Turning what an algorithm contributes into the update that travels."""

from collections.abc import Callable

from fedrs_client.work.job import Job
from fedrs_common.algorithms.base import State, Summand
from fedrs_common.tensors import Tensors
from fedrs_common.training.site import LocalSite
from fedrs_common.wire.chunks import require_finite


def checked_and_packed(
    job: Job, state: State, site: LocalSite, summand: Summand, as_update: Callable[[Summand], Tensors]
) -> Tensors:
    """Pack a summand. Where packing or secure aggregation would hide a fault from the coordinator, check it here."""
    update = require_finite(as_update(summand))
    packed = job.setup.algorithm.pack(summand, site.surveyed)
    if job.is_masked or packed is not summand:
        checks = job.setup.encodings.checks
        checks.check_update(update, checks.sender(site.size, site.class_counts.tolist(), state, site.round))
    return update if packed is summand else require_finite(as_update(packed))
