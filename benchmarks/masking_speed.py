"""The CPU time that a station takes to round and mask an update of ResNet-18's size, in a cohort of 10.

Usage: python -m benchmarks.masking_speed
"""

import os
import statistics
import time

import numpy as np

from fedrs_common.dataset.resolve import assemble, resolved
from fedrs_common.models import network
from fedrs_common.privacy import masks
from fedrs_common.privacy.masked_encoding import WholeWordEncoding
from fedrs_common.privacy.narrow_ring import NarrowRing
from fedrs_common.privacy.ring import Ring
from fedrs_common.tensors import layout_of, prefixed
from fedrs_common.training import initial_model

COHORT, REPEATS = 10, 5


def main():
    model = initial_model.build(resolved(assemble(data="sample", assignments=["model.name=resnet18"]))).network
    rng, private = np.random.default_rng(0), os.urandom(32)
    update = prefixed("change/delta", network.split_state(model)[0]).map(
        lambda w: rng.normal(size=w.shape).astype("f4")
    )
    peers = {peer: masks.public_key(os.urandom(32)) for peer in range(1, COHORT)}
    print(f"{sum(array.size for array in update.values()) / 1e6:.1f}M weights")
    layout, scales = layout_of(update), [1.0] * len(update)
    rings = {
        codec: WholeWordEncoding(Ring(layout, COHORT, codec, scales, finer=False, hide_sizes=False))
        for codec in ("quantized", "lossless")
    }
    rings["4 bits"] = NarrowRing(layout, COHORT, 4, scales, finer=False, seed=0, round=1)
    for codec, ring in rings.items():
        times = []
        for _ in range(REPEATS):
            began = time.process_time()
            wire = ring.of_station(0).shrink(update, rng)
            rounded = time.process_time()
            pairs = [masks.pairwise(0, private, peer, public, b"sum") for peer, public in peers.items()]
            masks.apply(wire, [(os.urandom(32), 1), *pairs])
            ring.packed(wire)
            times.append((rounded - began, time.process_time() - rounded))
        rounding, masking = map(statistics.median, zip(*times, strict=True))
        print(f"{codec}: {rounding:.2f} s to round and {masking:.2f} s to mask")


if __name__ == "__main__":
    main()
