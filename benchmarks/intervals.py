"""How often a 95% interval covers the true figure, over 200 test sets drawn from real imagery.

Usage: python -m benchmarks.intervals DATA

DATA holds the folders eurosat, ucm, dubai, north_carolina and landsat_polygons, and ucm_multilabel.tsv. A random forest
on colours stands for the model, as an interval sees only its answers. Each pool of answers is a population, whose
figure is true. Test sets are drawn from it with replacement, and counted and judged by fedrs's own tasks.
"""

import csv
import sys
from pathlib import Path

import numpy as np
import pyogrio.raw
import rasterio
import shapely
from PIL import Image, ImageColor
from rasterio import features
from scipy.ndimage import uniform_filter
from sklearn.ensemble import RandomForestClassifier

from benchmarks.land_cover import LEGEND
from fedrs_common import tasks
from fedrs_common.protocol import layouts
from fedrs_common.tasks import UNLABELLED, calibration
from fedrs_common.tasks.intervals import GROUPS
from fedrs_common.tasks.truth import Truth
from fedrs_common.tensors import Tensors, summed
from fedrs_common.wire import chunks

DRAWS = 200


def forest(rows, labels, **options):
    return RandomForestClassifier(30, random_state=0, **options).fit(rows, labels)


def colours(file):
    pixels = np.asarray(Image.open(file).convert("RGB").resize((64, 64)), np.float32)
    parts = (pixels, np.abs(np.diff(pixels, axis=0)), np.abs(np.diff(pixels, axis=1)))
    return np.concatenate([figure(part, axis=(0, 1)) for part in parts for figure in (np.mean, np.std)])


def of_images(task, outputs, labels):
    """Return a function that counts a test set of some size, and the counts of the whole pool."""

    def counted(rows):
        task.count(counts := task.no_counts(), outputs[rows], labels[rows])
        return counts

    return task, lambda rng, size: counted(rng.integers(len(labels), size=size)), counted(np.arange(len(labels)))


def scenes(folder, most):
    files = [sorted(own.iterdir())[:most] for own in sorted(folder.iterdir()) if own.is_dir()]
    rows = np.array([colours(file) for own in files for file in own])
    labels = np.repeat(np.arange(len(files)), list(map(len, files)))
    outputs = forest(rows[::3], labels[::3]).predict_proba(rows)
    pool = np.arange(len(rows)) % 3 > 0
    return of_images(tasks.create(list(map(str, range(len(files))))), outputs[pool], labels[pool])


def tagged(folder, table):
    (_, *names), *lines = csv.reader(table.read_text().splitlines(), delimiter="\t")
    files = {file.stem: file for file in folder.glob("*/*")}
    rows, labels = np.array([colours(files[line[0]]) for line in lines]), np.array([line[1:] for line in lines], "u1")
    said = np.stack([own[:, 1] for own in forest(rows[::3], labels[::3], min_samples_leaf=3).predict_proba(rows)], 1)
    outputs, pool = np.log((said + 1e-3) / (1 - said + 1e-3)), np.arange(len(rows)) % 3 > 0
    return of_images(tasks.create(names, "multilabel"), outputs[pool], labels[pool])


def of_maps(classes, maps):
    """`maps` gives the true class, the class that was said and the unit of each pixel, scene by scene."""
    task, units = tasks.create(list(map(str, range(classes))), "segment"), []
    for true, said, unit in maps:
        for number in np.unique(unit[true != UNLABELLED]):
            own = (unit == number) & (true != UNLABELLED)
            outputs, labels = np.eye(classes)[said[own]].T[None, :, None], true[own].astype(np.uint8)[None, None]
            task.count(counts := task.no_counts(), outputs, labels, [Truth(groups=np.asarray(0))])
            units.append(calibration.without(counts))

    def draw(rng, size):
        chosen = (units[index] for index in rng.integers(len(units), size=size))
        return summed(Tensors(own, groups=np.roll(own["groups"], rng.integers(GROUPS), axis=1)) for own in chosen)

    return task, draw, summed(units)


def squares(shape, side):
    rows, columns = np.indices(shape)
    return rows // side * 1000 + columns // side


def polygons(file, scene):
    """Return each pixel's class and its polygon. The class is the file's last field."""
    _, _, shapes, fields = pyogrio.raw.read(file)
    numbered = zip(shapely.from_wkb(shapes), range(len(shapes)), strict=True)
    unit = features.rasterize(numbered, scene.shape, fill=-1, transform=scene.transform, dtype="int32")
    return np.where(unit >= 0, np.unique(fields[-1], return_inverse=True)[1][unit], UNLABELLED), unit


def mapped(values, true, each):
    """Return the map of a forest that has learnt from `each` pixels of each class."""
    rng, rows = np.random.default_rng(0), values.reshape(true.size, -1)
    known = np.concatenate([rng.choice(np.flatnonzero(true == c), each) for c in np.unique(true[true != UNLABELLED])])
    return forest(rows[known], true.ravel()[known]).predict(rows).reshape(true.shape)


def north_carolina(folder):
    values = np.stack([rasterio.open(file).read(1) for file in sorted(folder.glob("lsat*"))], axis=-1).clip(0)
    with rasterio.open(folder / "strata.tif") as scene:
        strata, (drawn, unit) = scene.read(1).clip(0).astype(int), polygons(folder / "landsat96_polygons.shp", scene)
    true, drawn = (np.where(values.all(axis=-1) & (strata > 0), own, UNLABELLED) for own in (strata - 1, drawn))
    said = mapped(np.concatenate([values, uniform_filter(values, (5, 5, 1))], axis=-1), true, 200)
    return of_maps(7, [(true, said, squares(true.shape, 32))]), of_maps(7, [(drawn, said, unit)])


def landsat(folder, year):
    with rasterio.open(next(folder.glob(f"LE7022049{year}*"))) as scene:
        values, (true, unit) = scene.read()[:7].transpose(1, 2, 0), polygons(folder / "training_data.shp", scene)
    return of_maps(5, [(true, mapped(values, true, 5), unit)])


def dubai(folder):
    """The pictures are shrunk to a quarter."""
    pictures = []
    for file in sorted(folder.glob("*/images/*")):
        image = Image.open(file).convert("RGB").reduce(4)
        mask = Image.open(file.parents[1] / "masks" / f"{file.stem}.png").convert("RGB")
        painted, pixels = np.asarray(mask.resize(image.size, Image.Resampling.NEAREST)), np.asarray(image, np.float32)
        classes = [(painted == ImageColor.getrgb(colour)).all(axis=2) for colour in LEGEND.values()]
        near = uniform_filter(pixels, (5, 5, 1))
        rows = np.concatenate([pixels, near, uniform_filter(np.abs(pixels - near), (5, 5, 1))], axis=-1).reshape(-1, 9)
        pictures.append((rows, np.select(classes, range(len(LEGEND)), UNLABELLED)))
    rows = np.concatenate([own[::151] for own, _ in pictures])
    labels = np.concatenate([true.ravel()[::151] for _, true in pictures])
    model = forest(rows[labels != UNLABELLED], labels[labels != UNLABELLED], max_depth=10)
    maps = [(true, model.predict(own).reshape(true.shape)) for own, true in pictures]
    return [of_maps(5, ((*own, squares(own[0].shape, side)) for own in maps)) for side in (10**6, 56)]


def true_figure(task, whole, found):
    """A mean is over the classes that the test set has, and so is the truth that it is held to."""
    if task.headline[0] == "accuracy":
        return whole.accuracy
    pairs = zip(task.class_scores(whole.details), task.class_scores(found.details), strict=True)
    return np.mean([true.figure for true, own in pairs if own.images])


def added_bytes(counts):
    """Return what the interval and the test set's id add to a station's scores: packed, and under masks."""
    added = [name for name in ("groups", "squared_errors", "identity") if name in counts]
    before = {name: array for name, array in counts.items() if name not in added}
    old, new = (chunks.encode(layouts.scores(own, 0.0), compress=True) for own in (before, counts))
    return sum(c.ByteSize() for c in new) - sum(c.ByteSize() for c in old), 8 * sum(counts[name].size for name in added)


def report(name, population, sizes):
    task, draw, counts = population
    whole, cells = task.metrics(counts), []
    for size in sizes:
        rng, covered, widths = np.random.default_rng(size), [], []
        for _ in range(DRAWS):
            found = task.metrics(counts := draw(rng, size))
            low, high = found.details["interval"]
            covered.append(low <= true_figure(task, whole, found) <= high)
            widths.append(high - low)
        cells.append(f"{size}: {100 * np.mean(covered):.1f} ({100 * np.mean(widths):.0f})")
    figure = f"{task.headline[1]} {100 * whole.details.get(task.headline[0], whole.accuracy):.0f}"
    print(f"| {name} | {figure} | {' | '.join(cells)} | {' / '.join(map(str, added_bytes(counts)))} |", flush=True)


def main(data):
    data = Path(data)
    print("| Units | True, % | Units in a test set: covered, % (width in points) | Bytes added: packed / masked |")
    report("EuroSAT, images", scenes(data / "eurosat", 600), (10, 30, 100, 1000))
    report("UC Merced, images", scenes(data / "ucm", 100), (10, 30, 100, 1000))
    report("UC Merced's 17 labels, images", tagged(data / "ucm", data / "ucm_multilabel.tsv"), (10, 30, 100, 1000))
    pictures, blocks = dubai(data / "dubai")
    report("Dubai, pictures", pictures, (3, 6, 15, 100))
    report("Dubai, blocks", blocks, (6, 15, 100, 500))
    blocks, drawn = north_carolina(data / "north_carolina")
    report("North Carolina, blocks", blocks, (6, 15, 100, 500))
    report("North Carolina, polygons", drawn, (3, 6, 15, 100))
    for year in (1999, 2002):
        report(f"Landsat of {year}, polygons", landsat(data / "landsat_polygons", year), (3, 6, 15, 100))


if __name__ == "__main__":
    main(*sys.argv[1:])
