"""Scenes and tables whose classes differ in their spectra, for the model `pixels`."""

import csv

import numpy as np

from tests.support.images import write_raster

SPECTRA = {
    "field": [700, 1000, 1200, 2500, 3000, 2200],
    "forest": [300, 500, 300, 3500, 1500, 700],
    "water": [500, 450, 300, 150, 80, 60],
}
CLASSES = list(SPECTRA)
LEGEND = [f"data.legend.{name}={code}" for code, name in enumerate(CLASSES, 1)]
DATES = [f"ndvi_{day}" for day in range(1, 366, 61)]
NODATA = -9999
_SEASONS = {"field": [0.2, 0.2, 0.7, 0.8, 0.3, 0.2], "forest": [0.6, 0.6, 0.8, 0.8, 0.7, 0.6], "water": [-0.1] * 6}


def ground(height=100, width=120, seed=0):
    """Return six bands and each pixel's class, in patches of 10 pixels."""
    rng = np.random.default_rng(seed)
    classes = rng.integers(3, size=(height // 10 + 1, width // 10 + 1)).repeat(10, 0).repeat(10, 1)[:height, :width]
    values = np.array(list(SPECTRA.values()))[classes] * rng.lognormal(0, 0.1, (height, width, 6))
    return values.transpose(2, 0, 1).astype(np.int16), classes


def write_ground(folder, values, classes, **profile):
    """Return the scene and its label raster."""
    scene = write_raster(folder / "scene.tif", values, nodata=NODATA, **profile)
    return scene, write_raster(folder / "cover.tif", classes[None].astype(np.uint8) + 1, **profile)


def rows(count, seed=0, classes=CLASSES):
    """Return a label and a year of NDVI for each, with a tenth of the values missing."""
    rng = np.random.default_rng(seed)
    names = [classes[index % len(classes)] for index in range(count)]
    values = (np.array([_SEASONS[name] for name in names]) + rng.normal(0, 0.05, (count, len(DATES)))).round(5)
    return [
        [name, *("" if rng.random() < 0.1 else value for value in own)] for name, own in zip(names, values, strict=True)
    ]


def write_table(path, records, header=("label", *DATES), **dialect):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file, **dialect).writerows([header, *records])
    return path
