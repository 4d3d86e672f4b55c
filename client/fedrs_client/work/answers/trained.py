"""A trained update, and what the station remembers of it for its next round."""

import logging
from collections.abc import Iterable
from dataclasses import replace

from fedrs_client.work.answers.packing import checked_and_packed
from fedrs_client.work.declining import DeclinedError
from fedrs_client.work.job import Job
from fedrs_client.work.memory import PERSONAL, RESIDUAL
from fedrs_common.algorithms.base import Memory, State, Summand
from fedrs_common.protocol import layouts
from fedrs_common.tensors import Tensors
from fedrs_common.training.site import LocalSite
from fedrs_common.wire.chunks import require_finite
from fedrs_common.wire.codecs import CHANGES, Encoding, TopK
from fedrs_proto.v1.coordinator_pb2 import Refusal

log = logging.getLogger(__name__)


def answer(job: Job, encoding: Encoding) -> Tensors:
    algorithm = job.setup.algorithm
    state, memory, site = _start(job)
    residual = memory.pop(RESIDUAL, Tensors())
    summand = algorithm.contribute(state, memory, site)
    update, kept = checked_and_packed(job, state, site, summand, lambda own: _as_update(job, site, own)), summand.kept
    del summand  # The update holds its changes, and replaces them below.
    personal = require_finite(Tensors({name: site.buffers[name] for name in sorted(site.personal)}))
    update.update(residual + update)
    wire = encoding.shrink(update, job.generator("rounding"))
    if algorithm.has_memory or isinstance(encoding, TopK):
        sent = encoding.expand(wire)
        memory = dict(algorithm.remember(state, memory, replace(Summand.from_arrays(sent), kept=kept)))
        if personal:
            memory[PERSONAL] = personal
        if isinstance(encoding, TopK):
            memory[RESIDUAL] = _left_out(update, sent, algorithm.self_correcting)
        job.memory.save_pending(job.task.round, job.task.last_counted, memory)
    return wire


def gauge(job: Job, encoding: Encoding) -> Tensors:
    """Encode the changes that the round will ask for, as training is seeded. The memory stays as it is."""
    changes = layouts.changes_alone(job.setup.algorithm.contribute(*_start(job)))
    return encoding.shrink(require_finite(changes), job.generator("rounding"))


def _start(job: Job) -> tuple[State, dict[str, Tensors], LocalSite]:
    (state, buffers), memory = job.received(), dict(_memory(job))
    buffers.update(memory.pop(PERSONAL, {}))
    return state, memory, job.site(buffers)


def _memory(job: Job) -> Memory:
    last_counted, algorithm = job.task.last_counted, job.setup.algorithm
    memory = job.memory.load(last_counted)
    if memory is not None or not (algorithm.has_memory or job.config.compression.codec == "topk"):
        return memory or {}
    log.warning("This station's state of round %d is missing or damaged", last_counted)
    if algorithm.remembers and algorithm.station_means:
        raise DeclinedError(Refusal.REASON_STATE_LOST, f"it has lost its state of round {last_counted}")
    return {}


def _as_update(job: Job, site: LocalSite, summand: Summand) -> Tensors:
    """Add the buffers and the loss that training left on the site."""
    images = 0 if site.loss is None else site.size
    bounded = None if job.config.training.max_update_norm is None else site.bounded
    buffers = layouts.uploaded(site.buffers, site.personal)
    return layouts.update(summand, buffers, (site.loss or 0.0) * images, images, bounded)


def _left_out(update: Tensors, sent: Tensors, self_correcting: Iterable[str]) -> Tensors:
    """Return what top-k has left out of the changes, which the next update makes up for."""
    corrected = tuple(f"{CHANGES}{name}/" for name in self_correcting)
    owed = [name for name in update if name.startswith(CHANGES) and not name.startswith(corrected)]
    return Tensors({name: update[name] - sent[name] for name in owed})
