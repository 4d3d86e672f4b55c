"""Memory and time to cut a whole Sentinel-2 tile into labelled chips, and to read every one.

Usage: python -m benchmarks.cutting
"""

import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import shapely

from benchmarks.memory import peak_megabytes
from fedrs_common.imagery import partition
from fedrs_common.imagery.reader import Reader
from tests.support.images import write_raster
from tests.support.labels import configured, write_vectors

TILE, FIELD = 10_980, 90
LEGEND = {"crop": 1, "forest": 2, "water": 3}


def write(folder):
    rng, across = np.random.default_rng(0), TILE // FIELD
    write_raster(folder / "tile.tif", np.tile(rng.integers(1, 3000, (4, FIELD, FIELD), np.uint16), (1, across, across)))
    codes = rng.integers(1, 4, (across, across), np.uint8)
    write_raster(folder / "20m.tif", np.kron(codes, np.ones((1, FIELD // 2, FIELD // 2), np.uint8)), pixel_m=20)
    fields = [
        (int(code), shapely.Point((column + 0.5) * FIELD, (row + 0.5) * FIELD).buffer(0.4 * FIELD))
        for (row, column), code in np.ndenumerate(codes)
    ]
    write_vectors(folder / "fields.gpkg", fields, "EPSG:4326")


def cut(folder, labels):
    began = time.process_time()
    config = configured(folder / "tile.tif", labels=folder / labels, legend=LEGEND, scale=3000, image_size=224)
    (share,) = partition.deal(config)
    listed = time.process_time()
    for item in share.train + share.held_out:
        item.example(Reader.of(config), config.classes)
    print(
        f"{labels}: {len(share.train)} + {len(share.held_out)} chips, listed in {listed - began:.0f} and read in "
        f"{time.process_time() - listed:.0f} CPU-seconds, peak {peak_megabytes(os.getpid()):.0f} MB"
    )


def apart(step, *arguments):
    process = multiprocessing.get_context("spawn").Process(target=step, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        apart(write, Path(scratch))
        for name in ("fields.gpkg", "20m.tif"):
            apart(cut, Path(scratch), name)
