"""Scenes with labels over them, on the grid of `write_raster`."""

import warnings

import numpy as np
import pyogrio
import shapely
from PIL import Image
from rasterio import warp

from fedrs_common.config import parse
from fedrs_common.dataset.resolve import resolved
from fedrs_common.imagery import partition
from fedrs_common.imagery.reader import Reader
from fedrs_common.tasks import UNLABELLED
from tests.support.images import write_raster

UTM = "EPSG:32632"


def addresses(height, width):
    """A picture whose red is each pixel's row and whose green is its column. Blue tells it from padding."""
    return np.stack([*np.indices((height, width)), np.full((height, width), 255)]).astype(np.uint8)


def write_scene(path, height=96, width=96, **profile):
    return write_raster(path, addresses(height, width), **profile)


def write_pair(root, name, mask, picture=None):
    picture = addresses(mask.height, mask.width) if picture is None else picture
    for folder, image in (("images", Image.fromarray(picture.transpose(1, 2, 0))), ("masks", mask)):
        (root / folder).mkdir(parents=True, exist_ok=True)
        image.save(root / folder / f"{name}.png")


def write_vectors(path, features, crs=UTM, field="class", stated=..., **options):
    """`features` are pairs of a class and a shape in columns and rows."""

    def placed(points):
        return np.transpose(warp.transform(UTM, crs, 500_000 + 10 * points[:, 0], 5_000_000 - 10 * points[:, 1]))

    names, shapes = zip(*features, strict=True)
    cells = np.array(names, object if any(isinstance(name, str) for name in names) else None)
    geometries, stated = shapely.to_wkb(shapely.transform(list(shapes), placed)), crs if stated is ... else stated
    with warnings.catch_warnings(action="ignore"):
        pyogrio.raw.write(str(path), geometries, [cells], [field], crs=stated, geometry_type="Unknown", **options)
    return path


def configured(path, seed=0, stations=None, **data):
    data = {key: str(value) if key in ("labels", "test_path") else value for key, value in data.items()}
    data = {"task": "segment", "path": str(path), "image_size": 16, **data}
    return resolved(parse({"seed": seed, "data": data, "stations": stations or {"count": 1}}))


def painted(items, config, shape):
    """The labels that chips of `addresses` give each pixel. None may get two."""
    whole = np.full(shape, UNLABELLED)
    for item in items:
        pixels, labels = item.example(Reader.of(config), config.classes)
        rows, columns, blue = pixels[labels != UNLABELLED].T
        assert blue.all()
        assert (whole[rows, columns] == UNLABELLED).all()
        whole[rows, columns] = labels[labels != UNLABELLED]
    return whole


def all_labels(path, shape=(96, 96), **data):
    """With nothing held out."""
    config = configured(path, test_path="elsewhere", **data)
    (share,) = partition.deal(config)
    return config.classes, painted(share.train, config, shape)
