"""Class maps, and an interpreter who labels their points from a map of the truth."""

import csv

import numpy as np
import pyogrio
import rasterio
import shapely
from rasterio import warp

from tests.support.images import write_raster

NAMES = {1: "forest", 2: "crops", 5: "water"}


def write_map(path, values, names=NAMES, confidence=None, tags=None, **profile):
    """It has pixels of 10 m in UTM zone 32, and 255 for nodata, unless `profile` says otherwise."""
    bands, descriptions = [values], ["class"]
    if confidence is not None:
        bands, descriptions = [values, np.broadcast_to(confidence, values.shape)], ["class", "confidence, percent"]
    stack = np.array(bands, profile.pop("dtype", "uint8"))
    write_raster(path, stack, **{"nodata": 255, "descriptions": descriptions, "compress": "deflate"} | profile)
    with rasterio.open(path, "r+") as file:
        file.update_tags(**{f"CLASS_{value}": name for value, name in names.items()}, **tags or {})
    return path


def landscape(side=60, seed=0, wrong=0.2):
    """Return the truth, and a map of it with errors."""
    rng = np.random.default_rng(seed)
    truth, other = (rng.choice([*NAMES], (side, side), p=[0.6, 0.35, 0.05]) for _ in range(2))
    return truth, np.where(rng.random(truth.shape) < wrong, other, truth)


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.DictWriter(file, rows[0])
        table.writeheader()
        table.writerows(rows)
    return path


def values_at(raster, xs, ys, crs):
    with rasterio.open(raster) as file:
        rows, columns = rasterio.transform.rowcol(file.transform, *warp.transform(crs, file.crs, xs, ys))
        return file.read(1)[rows, columns].astype(int).tolist()


def interpret(points, truth, names=NAMES):
    """Fill in each reference with the name of the truth's value there, or with the value itself."""
    if points.suffix == ".csv":
        rows = rows_of(points)
        places = ([float(row[axis]) for row in rows] for axis in ("longitude", "latitude"))
        values = values_at(truth, *places, "EPSG:4326")
        return write_rows(points, [row | {"reference": names.get(v, v)} for row, v in zip(rows, values, strict=True)])
    meta, _, shapes, fields = pyogrio.raw.read(points)
    values = values_at(truth, *shapely.get_coordinates(shapely.from_wkb(shapes)).T, meta["crs"])
    fields[meta["fields"].tolist().index("reference")][:] = [str(names.get(value, value)) for value in values]
    pyogrio.raw.write(points, shapes, fields, meta["fields"], layer="sample", geometry_type="Point", crs=meta["crs"])
    return points
