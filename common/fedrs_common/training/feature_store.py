"""Features kept by image, so that the many runs of a study encode each image once between them."""

import hashlib
import random
import secrets
from itertools import islice
from pathlib import Path

import numpy as np

from fedrs_common.tensors import Array
from fedrs_common.training.examples import Encode

# The last bits of a feature depend on the size of its batch. With one size, it does not matter which run came first.
_BATCH = 8


def remembering(encode: Encode, folder: Path) -> Encode:
    """`folder` must be for one backbone alone. Any number of processes may share it."""
    folder.mkdir(parents=True, exist_ok=True)

    def remembered(pixels: Array, positions: Array | None) -> Array:
        masks = [b""] * len(pixels) if positions is None else [mask.tobytes() for mask in positions]
        files = [folder / hashlib.sha256(p.tobytes() + m).hexdigest()[:32] for p, m in zip(pixels, masks, strict=True)]
        # Runs that come to the same images together take them in different orders, and so share the work.
        order = random.SystemRandom().sample(range(len(files)), len(files))
        missing = (index for index in order if not files[index].exists() or not files[index].stat().st_size)
        while indices := list(islice(missing, _BATCH)):
            padded = np.resize(indices, _BATCH)
            rows = encode(pixels[padded], None if positions is None else positions[padded])
            for index, row in zip(indices, rows, strict=False):
                draft = folder / f".{secrets.token_hex(8)}"
                draft.write_bytes(row.tobytes())
                draft.replace(files[index])
        return np.stack([np.fromfile(file, np.float32) for file in files])

    return remembered
