"""The model `pixels` beside scikit-learn's random forest, which has the same training pixels in one place.

Usage: python -m benchmarks.pixels DATA WORK [cawa|north_carolina|slovenia|landsat|mapping ...]

DATA holds the folders cawa, north_carolina, slovenia and landsat_polygons.
"""

import csv
import logging
import os
import sys
import time
from pathlib import Path

import numpy as np
import rasterio
from rasterio.windows import Window
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import f1_score, jaccard_score

from benchmarks.cutting import TILE, apart
from benchmarks.memory import peak_megabytes
from fedrs import load_model
from fedrs.datasets import inspection
from fedrs.predict import maps
from fedrs.simulation import simulator
from fedrs_common.dataset.resolve import assemble, resolved
from fedrs_common.errors import FedrsError
from fedrs_common.imagery import partition
from fedrs_common.imagery.reader import Reader
from fedrs_common.models.pixels.features import REACH, Features, fractions
from fedrs_common.tasks import UNLABELLED

NOISE = "privacy.epsilon=8"


def suggested(work, name, source, labels=None):
    file = work / f"{name}.toml"
    file.write_text(inspection.inspect(source, labels)["suggested_config"])
    return file


def configured(file, *settings):
    return resolved(assemble(file=file, assignments=settings))


def examples(config):
    """Return the images and the labels of the training side, and those of the held-out side."""
    reader, shares, sides = Reader.of(config), partition.deal(config), []
    for side in ("train", "held_out"):
        found = []
        for item in (item for share in shares for item in getattr(share, side)):
            try:
                found.append(item.example(reader, config.classes))
            except FedrsError:
                continue
        sides.append(tuple(map(np.array, zip(*found, strict=True))))
    return sides


def labelled(values, labels):
    return values.reshape(labels.size, -1)[labels.ravel() != UNLABELLED]


def with_neighbours(images):
    planes = np.pad(fractions(images), [(0, 0), (0, 0), (REACH, REACH), (REACH, REACH)])
    return np.moveaxis(np.concatenate(Features(images.shape[-1], True).inputs(planes)[:-1], axis=1), 1, -1)


def row(name, labels, said):
    true, score = labelled(labels, labels).ravel(), jaccard_score if labels.ndim > 1 else f1_score
    mean = score(true, said, labels=np.unique(true), average="macro")
    print(f"| {name} | {100 * np.mean(true == said):.1f} | {100 * mean:.1f} |", flush=True)


def forest(name, sides, inputs=lambda images: images):
    (images, labels), (test_images, test_labels) = sides
    fitted = RandomForestClassifier(random_state=0).fit(
        labelled(inputs(images), labels), labelled(labels, labels).ravel()
    )
    row(name, test_labels, fitted.predict(labelled(inputs(test_images), test_labels)))
    return fitted


def federation(name, config, out, held_out):
    """The saved model is scored here, since a coordinator under noise learns no exact score."""
    try:
        simulator.run(config, out)
    except FedrsError as error:
        print(f"| {name} | {error} |", flush=True)
        return
    (images, labels), model = held_out, load_model(out)
    row(name, labels, labelled(model.classify(list(map(model.prepare, images)))[0], labels).ravel())


def compared(name, file, work, *settings, noise=True, neighbours=False):
    sides = examples(config := configured(file, *settings))
    counts = [len(labelled(labels, labels)) for _, labels in sides]
    print(f"| {name}: {counts[0]:,} train and {counts[1]:,} are held out | Accuracy | Mean F1 or IoU |")
    federation("Exact", config, work / name, sides[1])
    if noise:
        federation("Epsilon 8", configured(file, *settings, NOISE), work / f"{name}-noise", sides[1])
    if neighbours:
        forest("Forest, with the neighbourhood", sides, with_neighbours)
    return forest("Forest", sides)


def cawa(data, work):
    compared("cawa", suggested(work, "cawa", data / "cawa"), work)


def _carolina(data, work):
    """Its files are linked under names that say which band each has."""
    (folder := work / "bands").mkdir(exist_ok=True)
    for path in (data / "north_carolina").glob("lsat7_2000_*.tif"):
        if not (link := folder / f"scene_B{path.stem[-2]}.tif").exists():
            link.symlink_to(path.resolve())
    return suggested(work, "north_carolina", folder, data / "north_carolina" / "strata.tif")


def north_carolina(data, work):
    compared("north_carolina", _carolina(data, work), work, "stations.count=3")


def slovenia(data, work):
    file = suggested(work, "slovenia", data / "slovenia" / "scenes", data / "slovenia" / "cover.tif")
    compared("slovenia", file, work, "stations.count=3", noise=False, neighbours=True)


def landsat(data, work):
    scene = min((data / "landsat_polygons").glob("LE7*"))
    fitted = compared("landsat", file := suggested(work, "landsat", scene), work)
    maps.write_map(model := load_model(work / "landsat"), scene, work / "landsat.tif")
    with (work / "landsat.hectares.csv").open() as table:
        ours = next(float(line["hectares"]) for line in csv.DictReader(table) if line["class"] == "water")
    pixels = Reader.of(configured(file, "data.chip_size=250")).read(scene)
    theirs = 0.09 * np.sum(fitted.predict(pixels.reshape(250**2, -1)) == model.classes.index("water"))
    print(f"Water: {ours:.0f} ha, and {theirs:.0f} by the forest")


def mapping(data, work):
    """Map a Sentinel-2 tile's worth of North Carolina's pixels. The forest is spared all reading and writing."""
    sides = examples(config := configured(_carolina(data, work), "stations.count=3"))
    simulator.run(config, work / "mapping")
    fitted, bands = forest("Forest", sides), []
    for path in sorted((work / "bands").iterdir()):
        with rasterio.open(path) as band:
            bands.append(band.read(1, window=Window(100, 100, 256, 256)))
            place = {"crs": band.crs, "transform": band.transform}
    ground = np.stack(bands)
    assert ground.min() > 0
    strip, size = np.tile(ground.astype(np.uint16), TILE // 256 + 1)[..., :TILE], {"width": TILE, "height": TILE}
    with rasterio.open(work / "tile.tif", "w", count=6, dtype="uint16", tiled=True, **size, **place) as tile:
        for top in range(0, TILE, 256):
            tile.write(strip[:, : TILE - top], window=Window(0, top, TILE, min(256, TILE - top)))
    pixels = np.rint(strip[..., :2048].reshape(6, -1).T / config.data.value_range[1] * 65535)
    began = time.process_time()
    fitted.predict(pixels)
    print(f"The forest judges {len(pixels) / (time.process_time() - began):,.0f} pixels a CPU-second", flush=True)
    apart(_map_the_tile, work)
    (work / "tile.tif").unlink()


def _map_the_tile(work):
    model, began = load_model(work / "mapping"), time.process_time()
    maps.write_map(model, work / "tile.tif", work / "tile-map.tif")
    speed = TILE**2 / (time.process_time() - began)
    print(f"pixels maps {speed:,.0f} pixels a CPU-second, with a peak of {peak_megabytes(os.getpid()):.0f} MB")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parts = {part.__name__: part for part in (cawa, north_carolina, slovenia, landsat, mapping)}
    (scratch := Path(sys.argv[2])).mkdir(parents=True, exist_ok=True)
    for chosen in sys.argv[3:] or parts:
        parts[chosen](Path(sys.argv[1]), scratch)
