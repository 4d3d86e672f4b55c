"""Shortening a change that is longer than the config allows. A sound station has done so itself."""

import logging
import math

import numpy as np

from fedrs_common.config.sections import Compression
from fedrs_common.protocol.encodings import Encodings
from fedrs_common.protocol.layouts import BOUNDED
from fedrs_common.tensors import Tensors, norm
from fedrs_common.wire.codecs import CHANGES

log = logging.getLogger(__name__)


def codec_slack(compression: Compression) -> float:
    """Return by how many times a codec may change the length of a change."""
    rounded, sparse = 1 + compression.up_step / 2, 1 / math.sqrt(compression.keep)
    return {"quantized": rounded, "topk": sparse}.get(compression.codec, 1.01)


def warn_if_unchecked(encodings: Encodings) -> None:
    training, weighing = encodings.config.training, encodings.weighing
    if training.max_update_norm and not (weighing.is_declared or encodings.config.privacy.secure_aggregation):
        log.warning(
            "Only the stations keep to training.max_update_norm, as %s does not say that it sends the change which "
            "they trained. If it does, give that algorithm a method `weight(self, sent)` that returns 1",
            training.algorithm,
        )


def shortened(update: Tensors, encodings: Encodings) -> Tensors:
    config = encodings.config
    if config.private and config.privacy.noise_at == "coordinator":
        length, allowed = norm(update), 1.001 * config.privacy.clip_norm
    elif BOUNDED in update and encodings.weighing.is_declared and encodings.weighing.changes:
        first = next(iter(encodings.weighing.multiples(update)))
        length = norm({name: update[name] for name in update if name.startswith(first)})
        allowed = _longest(update, encodings)
    else:
        return update
    if length > allowed:
        update.update({name: update[name] * (allowed / length) for name in update if name.startswith(CHANGES)})
        if BOUNDED in update:
            update[BOUNDED] = np.asarray(1)
    return update


def _longest(update: Tensors, encodings: Encodings) -> float:
    compression, weighing = encodings.config.compression, encodings.weighing
    # Top-k also sends what it has left out of earlier changes.
    slack = 1 / compression.keep if compression.codec == "topk" else codec_slack(compression)
    allowed = (encodings.config.training.max_update_norm or 0) * slack * weighing.weight(update)
    if encodings.algorithm.per_step:
        allowed /= encodings.checks.sender(int(update["metric/images"]) or None).steps[0]
    return allowed
