"""Memory and time on large inputs: maps of a whole Sentinel-2 tile, and a station with ten times the images.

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
import torch
from PIL import Image

from benchmarks.memory import peak_megabytes
from fedrs.predict import maps
from fedrs_common.imagery import partition
from fedrs_common.process import heap
from tests.support import painted
from tests.support.images import write_raster
from tests.support.processes import PLAIN, Federation, Processes

TILE, CHIP, MOSAIC = 10_980, 64, 20
DENSE_CHIP, DENSE_CLASSES = 224, 10


def python(*arguments):
    """Return the module's seconds and peak megabytes."""
    began, peak = time.monotonic(), 0.0
    child = subprocess.Popen([sys.executable, "-m", *map(str, arguments)], stdout=subprocess.DEVNULL)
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
        fed = Federation(folder / str(per_class), processes, data, [*PLAIN, *settings])
        coordinator = fed.coordinator()
        coordinator.says("Waiting for stations")
        began, station = time.monotonic(), fed.station(0, "--data", data, "--stay")
        station.says("The run is over")
        print(f"{10 * per_class} images: {time.monotonic() - began:.1f} s, peak {peak_megabytes(station.pid):.0f} MB")
        coordinator.succeeds()
    return fed


def map_by_colour(source, out):
    """A model of pixels that costs next to nothing: the nearest of ten colours of the scene, in cells of 8 pixels."""
    heap.reuse_message_buffers()  # As the commands do.
    with rasterio.open(source) as scene:
        row = torch.from_numpy(scene.read(window=((0, CHIP), (0, DENSE_CLASSES * CHIP))) / np.float32(255))
    colours = row.reshape(3, CHIP, DENSE_CLASSES, CHIP).mean(dim=(1, 3)).T

    def logits(images):
        cells = torch.nn.functional.avg_pool2d(images, 8)
        distances = (cells[:, None] - colours[..., None, None]).square().sum(dim=2)
        return torch.nn.functional.interpolate(-500 * distances, DENSE_CHIP, mode="bilinear")

    model = painted.model(names=list(map(str, range(DENSE_CLASSES))), logits=logits)
    model.image_size = model.chip_size = DENSE_CHIP
    maps.write_map(model, Path(source), Path(out), polygons=True)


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

        tile = folder / "tile.tif"
        for kind, command in {
            "pixels": ("benchmarks.large_inputs", "--pixels", tile, folder / "pixels.tif"),
            "scenes": ("fedrs", "predict", fed.run.path, tile, "--out", folder / "map.tif", "--polygons"),
        }.items():
            seconds, peak = python(*command)
            print(f"{TILE} x {TILE}, a model of {kind}, with polygons: {seconds:.0f} s, peak {peak:.0f} MB")
        python("fedrs", "predict", fed.run.path, folder / "chips", "--out", folder / "chips.csv")
        with rasterio.open(folder / "map.tif") as result, (folder / "chips.csv").open() as file:
            mapped = result.read(1, window=((0, MOSAIC * CHIP),) * 2)[::CHIP, ::CHIP].ravel()
            same = [fed.config.classes[i] == row["class"] for i, row in zip(mapped, csv.DictReader(file), strict=True)]
        print(f"{sum(same)} of {len(same)} held-out chips have the same class in the map as one by one")


if __name__ == "__main__":
    if sys.argv[1] == "--pixels":
        map_by_colour(*sys.argv[2:])
    else:
        main(sys.argv[1])
