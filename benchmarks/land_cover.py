"""The preset land-cover on the Dubai pictures, scored on the maps that `fedrs predict` writes.

Usage: python -m benchmarks.land_cover DUBAI WORK [run|simulate] [KEY=VALUE ...]

Each tile is a station, and pictures 3 and 7 of each are held out.
"""

import json
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image, ImageColor
from sklearn.metrics import confusion_matrix

LEGEND = {"building": "#3C1098", "land": "#8429F6", "road": "#6EC1E4", "vegetation": "#FEDD3A", "water": "#E2A929"}


def laid_out(dubai, folder):
    for path in dubai.glob("*/*/*"):
        side = "test" if int(path.stem[-3:]) in (3, 7) else "train"
        link = folder / path.parts[-3] / side / path.parts[-2] / path.name
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.exists():
            link.symlink_to(path.resolve())
    return folder


def confusion(map_file, mask_file):
    colours = np.asarray(Image.open(mask_file).convert("RGB"))
    true = [(colours == ImageColor.getrgb(colour)).all(axis=2) for colour in LEGEND.values()]
    with warnings.catch_warnings(action="ignore"), rasterio.open(map_file) as result:
        said, labelled = result.read(1), np.any(true, axis=0)
    return confusion_matrix(np.argmax(true, axis=0)[labelled], said[labelled], labels=range(len(LEGEND)))


def fedrs(*arguments):
    subprocess.run([sys.executable, "-m", "fedrs", *map(str, arguments)], check=True)


def main(dubai, work, command="simulate", *settings):
    stations, run = laid_out(Path(dubai), Path(work) / "stations"), Path(work) / "-".join([command, *settings])
    legend = [f'data.legend.{name}="{colour}"' for name, colour in LEGEND.items()]
    options = [f"--set={one}" for one in ("stations.count=8", "stations.partition=folders", *legend, *settings)]
    fedrs(command, "--preset", "land-cover", "--data", stations, "--out", run, *options)
    total = 0
    for images in sorted(stations.glob("*/test/images")):
        maps = run / "maps" / images.parts[-3]
        maps.mkdir(parents=True, exist_ok=True)
        fedrs("predict", run, images, "--out", maps)
        total += sum(confusion(maps / f"{mask.stem}.tif", mask) for mask in images.with_name("masks").iterdir())
    ious = 100 * total.diagonal() / (total.sum(axis=0) + total.sum(axis=1) - total.diagonal())
    summary = json.loads((run / "summary.json").read_text())
    print(", ".join(f"{name} {iou:.1f}" for name, iou in zip(LEGEND, ious, strict=True)))
    print(f"Mean IoU {ious.mean():.1f} on the maps, and {100 * summary['mean_iou']:.1f} by the stations' scores")


if __name__ == "__main__":
    main(*sys.argv[1:])
