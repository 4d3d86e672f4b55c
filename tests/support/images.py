import itertools
import os
from contextlib import contextmanager

import numpy as np
from PIL import Image

from fedrs_common.imagery import holdout, samples

CLASSES = ["Desert", "Forest", "Sea"]


def write_folder(root, per_class, classes=CLASSES, first=0, size=32):
    for name in classes:
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in range(first, first + per_class):
            Image.fromarray(samples.scene(name, number, size)).save(root / name / f"{number}.png")
    return root


def is_held_out(pixels, seed=0, fraction=0.2):
    return holdout.draw(holdout.digest(pixels.transpose(2, 0, 1)), seed) < fraction


def write_even_folder(root, per_class, classes=CLASSES, size=32):
    """With scenes chosen so that the default seed and fraction hold out exactly every fifth file, from 4.png on."""
    for name in classes:
        (root / name).mkdir(parents=True, exist_ok=True)
        scenes = (samples.scene(name, number, size) for number in itertools.count())
        for number in range(per_class):
            pixels = next(scene for scene in scenes if is_held_out(scene) == (number % 5 == 4))
            Image.fromarray(pixels).save(root / name / f"{number}.png")
    return root


def noise(bands, low, high, dtype, side=32, seed=0):
    return np.random.default_rng(seed).uniform(low, high, (bands, side, side)).astype(dtype)


def write_raster(path, values, colours=None, palette=None, pixel_m=10, left=0, **profile):
    """Write bands, rows and columns, by default on a 10 m grid in UTM zone 32."""
    import rasterio
    from rasterio.enums import ColorInterp

    options = {
        ".tif": {"driver": "GTiff", "photometric": "palette" if palette else "minisblack"},
        ".jp2": {"driver": "JP2OpenJPEG", "quality": 100, "reversible": True},
        ".png": {"driver": "PNG"},
    }[path.suffix]
    of_bands = {key: profile.pop(key) for key in ("scales", "offsets", "descriptions") if key in profile}
    place = {"crs": "EPSG:32632", "transform": rasterio.Affine(pixel_m, 0, 500_000 + left, 0, -pixel_m, 5_000_000)}
    size = dict(zip(("count", "height", "width"), values.shape, strict=True))
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(path, "w", dtype=values.dtype, **size, **options, **place | profile) as file:
        if colours:
            file.colorinterp = [ColorInterp[colour] for colour in colours]
        if palette:
            file.write_colormap(1, palette)
        for key, value in of_bands.items():
            setattr(file, key, value)
        file.write(values)
    return path


@contextmanager
def unreadable(path):
    """For a while, with no change to its size or time. Permissions would not stop root."""
    content, status = path.read_bytes(), path.stat()

    def write(data):
        path.write_bytes(data)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    write(bytes(len(content)))
    yield
    write(content)
