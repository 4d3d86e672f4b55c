"""How much `fedrs change` marks on ground that has not changed, and how much it finds of changes that are planted.

Usage: python -m benchmarks.change DATA WORK [slovenia|landsat|one-date ...]

DATA holds the folders slovenia and landsat_polygons.

A change is planted in the later scene, before it is mapped: a square is replaced by another of the same scene. Each of
the two has one class in both maps, whatever their confidence, and the two classes differ.
"""

import sys
from pathlib import Path

import numpy as np
import rasterio
from scipy import ndimage

import fedrs

SQUARES, PLANTINGS = 25, 4
NODATA = 255


def classes(path):
    with rasterio.open(path) as file:
        return file.read(1)


def moves(before, after, side, seed):
    """Return pairs of a square and the one that replaces it. The first ones do not overlap."""
    rng, agreed = np.random.default_rng(seed), np.where(before == after, before, NODATA)
    corners = {}
    for value in np.setdiff1d(agreed, NODATA):
        shares = ndimage.uniform_filter((agreed == value) / 1, side, mode="constant", origin=-(side // 2))
        if len(found := np.argwhere(shares[:-side, :-side] > 0.8)):
            corners[value] = found
    is_taken, chosen = np.zeros(agreed.shape, bool), []
    for _ in range(10 * SQUARES):
        places = (rng.choice(corners[value]) for value in rng.choice([*corners], 2, replace=False))
        target, source = (np.s_[..., top : top + side, left : left + side] for top, left in places)
        if len(chosen) < SQUARES and not is_taken[target].any():
            is_taken[target] = True
            chosen.append((target, source))
    return chosen


def planted(scenes, chosen, out):
    out.mkdir(exist_ok=True)
    for scene in scenes.iterdir():
        with rasterio.open(scene) as file, rasterio.open(out / scene.name, "w", **file.profile) as copy:
            values, changed = file.read(), file.read()
            for target, source in chosen:
                changed[target] = values[source]
            copy.write(changed)
            copy.scales, copy.offsets = file.scales, file.offsets
    return out


def marked(before, after, **options):
    """Return where the map of change has a change, where it has unknown, and where it has any class."""
    fedrs.change(before, after, out := before.with_name("change.tif"), **options)
    with rasterio.open(out) as file:
        values, tags = file.read(1), file.tags()
    named = {name: values == int(key[6:]) for key, name in tags.items() if key.startswith("CLASS_")}
    return np.any([where for name, where in named.items() if " to " in name], 0), named["unknown"], values != NODATA


def measure(model, scenes, side, work):
    before, after = (fedrs.make_map(model, scene, work / f"{n}.tif") for n, scene in enumerate(scenes))
    plantings = {}
    for seed in range(PLANTINGS):
        chosen = moves(classes(before), classes(after), side, seed)
        path = fedrs.make_map(model, planted(scenes[1], chosen, work / "planted"), work / f"planted-{seed}.tif")
        plantings[path] = [target for target, _ in chosen]
    ways = {
        "subtraction": {"min_confidence": 0, "min_patch": 0},
        "the patch alone": {"min_confidence": 0},
        "--min-confidence 0.5": {"min_confidence": 0.5},
        "the defaults": {},
    }
    for way, options in ways.items():
        is_changed, is_unknown, is_mapped = marked(before, after, **options)
        shares = np.array(
            [
                (changed[square].mean(), (changed | unknown)[square].mean())
                for path, squares in plantings.items()
                for changed, unknown, _ in [marked(before, path, **options)]
                for square in squares
            ]
        )
        print(
            f"{way:22} marks {is_changed[is_mapped].mean():5.1%}, and {is_unknown[is_mapped].mean():5.1%} as unknown. "
            f"It finds {np.sum(shares[:, 0] >= 0.5)} of {len(shares)} squares and {shares[:, 0].mean():.0%} of their "
            f"pixels, or with unknown {shares[:, 1].mean():.0%}"
        )


def linked(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        if not (folder / file.name).exists():
            (folder / file.name).symlink_to(file.resolve())
    return folder


def main(root, work, *chosen):
    landsat, slovenia, work = Path(root, "landsat_polygons"), Path(root, "slovenia"), Path(work)
    dates = [linked(work / "scenes" / file.stem, [file]) for file in sorted(landsat.glob("*_stack.gtif"))]
    years = [linked(work / str(year), slovenia.glob(f"scenes/ndvi_{year}*")) for year in (2016, 2017)]
    polygons = {"labels": str(landsat / "training_data.shp"), "cloud_band": 8, "cloud_values": "fmask"}
    cover = {"labels": str(slovenia / "cover.tif"), "legend": {"forest": 2, "grass": 3, "shrub": 4, "built": 8}}
    cases = {  # The preset, what it learns from, the two times, and the side of a planted square.
        "slovenia": ("pixels", cover | {"path": str(slovenia / "scenes"), "period_days": 30}, years, 6),
        "landsat": ("pixels", polygons | {"path": str(work / "scenes")}, dates, 6),
        "one-date": ("land-cover", polygons | {"path": str(dates[0]), "chip_size": 64}, dates, 10),
    }
    for name in chosen or cases:
        preset, data, scenes, side = cases[name]
        config = {"data": data, "stations": {"count": 1}, "privacy": {"exact": True}}
        print(name)
        measure(fedrs.simulate(config, work / name / "run", preset=preset).model, scenes, side, work / name)


if __name__ == "__main__":
    main(*sys.argv[1:])
