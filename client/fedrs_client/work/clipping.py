"""A station's part in differential privacy: bounding its update, and adding noise if that is its job."""

import functools
import logging
import math

import numpy as np

from fedrs_common.config.sections import Privacy
from fedrs_common.privacy import noise
from fedrs_common.privacy.ring import Ring
from fedrs_common.tensors import Tensors, norm
from fedrs_common.wire.codecs import Encoding

log = logging.getLogger(__name__)

_TRIES = 50


def encode(
    update: Tensors, encoding: Encoding, rng: np.random.Generator, privacy: Privacy, fewest_honest: int
) -> Tensors:
    """Return what to send. Every sum that can be opened has the noise of at least `fewest_honest` stations."""
    length = norm(update)
    if not math.isfinite(length):  # To decline would itself say something about the data.
        _say_once("Training diverges here, and such updates are sent as zero")
        update = update.zeros()
    elif length > privacy.clip_norm:
        _say_once(f"Updates longer than privacy.clip = {privacy.clip_norm:g} are being shortened to it")
        update = update * (privacy.clip_norm / length)
    if privacy.noise_at == "coordinator":
        return _within(privacy.clip_norm, update, encoding, rng)
    deviation = (privacy.noise_multiplier or 0) * privacy.clip_norm / math.sqrt(fewest_honest)
    if isinstance(encoding, Ring):
        return encoding.with_noise(_within(privacy.clip_norm, update, encoding, rng), noise.gaussian(update, deviation))
    # It has all of its noise, so whatever the codec then does to it is harmless.
    return encoding.shrink(update + noise.gaussian(update, deviation), rng)


@functools.cache
def _say_once(message: str) -> None:
    """A line for each round would show which rounds the station was drawn for."""
    log.info("%s", message)


def _within(limit: float, update: Tensors, encoding: Encoding, rng: np.random.Generator) -> Tensors:
    """Rounding lengthens an update. The bound must hold for what is decoded, so shorten it until it does."""
    for _ in range(_TRIES):
        wire = encoding.shrink(update, rng)
        decoded = norm(encoding.expand(wire))
        if decoded <= limit:
            return wire
        update = update * (0.999 * limit / decoded)
    return encoding.shrink(update.zeros(), rng)
