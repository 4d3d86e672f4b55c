"""Whether the intervals of `fedrs assess` cover the true areas, and what the three commands need on a whole tile.

Usage: python -m benchmarks.areas coverage NORTH_CAROLINA [COUNT ...]
       python -m benchmarks.areas tile
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio

import fedrs
from fedrs.areas import estimates, sampling
from tests.support.class_maps import interpret, write_map

SAMPLES, TILE = 200, 10_980
NAMES = dict(enumerate(["developed", "agriculture", "herbaceous", "shrubland", "forest", "water", "sediment"], 1))


def band(path):
    with rasterio.open(path) as file:
        return file.read(1), file.read_masks(1) > 0, {"crs": file.crs, "transform": file.transform}


def coverage(root, work, counts):
    """The map is a random forest's, from the labelled polygons. The interpreter reads strata.tif."""
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.metrics import confusion_matrix

    (truth, is_true, grid), (labels, is_labelled, _) = map(
        band, (root / "strata.tif", root / "landsat96_labelled_pixels.tif")
    )
    bands, masks, _ = zip(*(band(root / f"lsat7_2000_{number}0.tif") for number in range(1, 6)), strict=True)
    values, is_mapped = np.stack(bands, axis=-1), np.all([*masks, is_true], axis=0)
    forest = RandomForestClassifier(50, random_state=0)
    forest.fit(values[is_labelled & is_mapped], labels[is_labelled & is_mapped])
    mapped = np.full(truth.shape, 255)
    mapped[is_mapped] = forest.predict(values[is_mapped])
    write_map(work / "map.tif", mapped, NAMES, **grid)
    accuracy, pixel = np.mean(mapped[is_mapped] == truth[is_mapped]), abs(grid["transform"].determinant) / 10_000

    matrix = confusion_matrix(mapped[is_mapped], truth[is_mapped])

    for count in counts:
        results, in_the_long_run = [], long_run(matrix, pixel, count)
        for seed in range(SAMPLES):
            fedrs.sample(work / "map.tif", points := work / "points.csv", count=count, seed=seed)
            results.append(fedrs.assess(work / "map.tif", interpret(points, root / "strata.tif", NAMES)))
            points.unlink()
        covered = np.mean([abs(result["accuracy"] - accuracy) <= result["accuracy_95"] for result in results])
        print(f"{SAMPLES} samples of {count}. The accuracy is {accuracy:.1%}, and is covered in {covered:.1%}")
        for place, (value, name) in enumerate(NAMES.items()):
            area, margin, counted, is_rough = np.array(
                [
                    [result["classes"][place][key] for result in results]
                    for key in ("hectares", "hectares_95", "counted_hectares", "is_rough")
                ]
            )
            true = pixel * np.sum(truth[is_mapped] == value)
            is_covered = abs(area - true) <= margin
            print(
                f"{name:12} true {true:5.0f} ha, counted {counted[0]:5.0f}, mean estimate {area.mean():5.0f} "
                f"± {margin.mean():3.0f}; covered {is_covered.mean():6.1%} "
                f"({in_the_long_run[place]:.1%} in the long run), count outside "
                f"{np.mean(abs(area - counted) > margin):6.1%}, rough {is_rough.mean():6.1%}, "
                f"missed and not rough {np.mean(~is_covered & (is_rough == 0)):5.1%}"
            )


def long_run(matrix, pixel, count):
    """Return each class's coverage in 10,000 samples, which are drawn from the true error matrix with no files."""
    rng, pixels, classes = np.random.default_rng(0), matrix.sum(axis=1), np.arange(len(matrix))
    points = sampling.allocated(count, pixels, pixel * pixels)
    draws = rng.multinomial(points, matrix / pixels[:, None], (10_000, len(matrix)))
    found = (estimates.estimated(counts, classes, pixel * pixels).hectares for counts in draws)
    return np.mean([abs(area - pixel * matrix.sum(axis=0)) <= margin for area, margin in found], axis=0)


def write_tiles(work):
    """Ten classes in squares of 4 pixels, of which a fifth change. Degrees give each pixel an area of its own."""
    rng = np.random.default_rng(0)
    before, other = rng.integers(10, size=(2, TILE // 4, TILE // 4), dtype=np.uint8)
    after = np.where(rng.random(before.shape) < 0.2, other, before)
    grid = {"crs": "EPSG:4326", "transform": rasterio.Affine(1e-4, 0, 10, 0, -1e-4, 46), "tiled": True, "zlevel": 1}
    for name, values in {"before.tif": before, "after.tif": after}.items():
        confidence = rng.integers(50, 101, values.shape, np.uint8)
        whole = [part.repeat(4, 0).repeat(4, 1) for part in (values, confidence)]
        write_map(work / name, whole[0], {value: f"class {value}" for value in range(10)}, whole[1], **grid)


def tile(work):
    """A child's peak counts what its parent held at the fork, so the parent never holds a tile."""

    def measured(*arguments):
        child = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        return f"{usage.ru_utime + usage.ru_stime:.1f} CPU-seconds, peak {usage.ru_maxrss * 1024 / 1e6:.0f} MB"

    def helped(call):
        measured("-c", f"from benchmarks.areas import *; work = Path({str(work)!r}); {call}")

    before, after, points = (str(work / name) for name in ("before.tif", "after.tif", "points.gpkg"))
    helped("write_tiles(work)")
    print("sample:", measured("-m", "fedrs", "sample", before, "--count", "2000", "--out", points))
    helped("interpret(work / 'points.gpkg', work / 'after.tif', {})")
    print("assess:", measured("-m", "fedrs", "assess", before, points, "--out", str(work / "areas.html")))
    print("change:", measured("-m", "fedrs", "change", before, after, "--out", str(work / "change.tif")))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if sys.argv[1] == "tile":
            tile(Path(scratch))
        else:
            coverage(Path(sys.argv[2]), Path(scratch), list(map(int, sys.argv[3:])) or [500])
