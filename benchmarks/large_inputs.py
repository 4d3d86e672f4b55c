"""Memory and time on large inputs: a map of a whole Sentinel-2 tile, and a station with ten times the images.

Usage: python -m benchmarks.large_inputs EUROSAT_FOLDER
"""

import csv
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image

from benchmarks.memory import peak_megabytes
from fedrs_common.imagery import partition
from tests.support.images import write_raster
from tests.support.processes import Federation, Processes

TILE, CHIP, MOSAIC = 10_980, 64, 20


def fedrs(*arguments):
    """Return the command's seconds and peak megabytes."""
    began, peak = time.monotonic(), 0.0
    child = subprocess.Popen([sys.executable, "-m", "fedrs", *map(str, arguments)], stdout=subprocess.DEVNULL)
    while child.poll() is None:
        with suppress(StopIteration, OSError):  # It may end between the two calls.
            peak = peak_megabytes(child.pid)
        time.sleep(0.1)
    assert child.returncode == 0
    return time.monotonic() - began, peak


def one_station(data, folder, per_class):
    settings = ["stations.count=1", "training.rounds=1", "training.batch_size=32", "training.optimizer=adam"]
    settings += ["training.lr=0.002", f"data.image_size={CHIP}", f"data.limit_per_class={per_class}"]
    with Processes(folder / f"logs-{per_class}") as processes:
        fed = Federation(folder / str(per_class), processes, data, settings)
        coordinator = fed.coordinator()
        coordinator.says("Waiting for stations")
        began, station = time.monotonic(), fed.station(0, "--data", data, "--stay")
        station.says("The run is over")
        print(f"{10 * per_class} images: {time.monotonic() - began:.1f} s, peak {peak_megabytes(station.pid):.0f} MB")
        coordinator.succeeds()
    return fed


def main(data):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        one_station(data, folder, 200)
        fed = one_station(data, folder, 2000)
        held_out = partition.deal(fed.config)[0].held_out
        chips = [held_out[index].path for index in np.random.default_rng(0).permutation(len(held_out))[: MOSAIC**2]]
        (folder / "chips").mkdir()
        for number, chip in enumerate(chips):
            (folder / "chips" / f"{number:03}.jpg").symlink_to(chip)
        grid = np.stack([Image.open(chip) for chip in chips]).reshape(MOSAIC, MOSAIC, CHIP, CHIP, 3)
        mosaic = grid.transpose(4, 0, 2, 1, 3).reshape(3, MOSAIC * CHIP, -1)
        write_raster(folder / "tile.tif", np.tile(mosaic, (1, 9, 9))[:, :TILE, :TILE], tiled=True)

        seconds, peak = fedrs("predict", fed.run.path, folder / "tile.tif", "--out", folder / "map.tif")
        print(f"{TILE} x {TILE} pixels: {seconds:.0f} s, peak {peak:.0f} MB")
        fedrs("predict", fed.run.path, folder / "chips", "--out", folder / "chips.csv")
        with rasterio.open(folder / "map.tif") as result, (folder / "chips.csv").open() as file:
            mapped = result.read(1, window=((0, MOSAIC * CHIP),) * 2)[::CHIP, ::CHIP].ravel()
            same = [fed.config.classes[i] == row["class"] for i, row in zip(mapped, csv.DictReader(file), strict=True)]
        print(f"{sum(same)} of {len(same)} held-out chips have the same class in the map as one by one")


if __name__ == "__main__":
    main(sys.argv[1])
