"""Files whose headers claim gigabytes, or that nest without end inside GDAL, under a cap on memory and time."""

import json
import os
import sqlite3
import struct
from contextlib import closing

import numpy as np
import pytest
import shapely
from PIL import Image

from fedrs_common import tensor_file
from tests.support.capped import capped
from tests.support.images import noise, write_raster
from tests.support.labels import write_vectors

pytestmark = pytest.mark.slow

CLAIMS = (b"\xf0\xff\xff\xff", b"\x7f\xff\xff\xf0")
"""Nearly 4 GiB with the lowest byte first, and nearly 2 GiB with it last, which is all that signed formats allow."""
PIXELS = noise(3, 0, 255, np.uint8, side=4)
FEATURES = [("water", shapely.box(0, 0, 9, 9))]
DECODE = "from fedrs_common.imagery import decoding", "decoding.decode(path).values.shape"
LABELS = (
    "from fedrs_common.config.sections import Data\nfrom fedrs_common.imagery.labels.chips import vector_files",
    "vector_files.read(path, Data()).names",
)


def with_each_claim(file, places, beside=()):
    """Yield copies of the file, each in a folder of its own, with a claim written at one of the places."""
    sound = file.read_bytes()
    for place in places:
        for claim in CLAIMS:
            (folder := file.parent / f"{file.name}-{place}-{claim.hex()}").mkdir()
            (folder / file.name).write_bytes(sound[:place] + claim + sound[place + 4 :])
            for other in set(beside) - {file}:
                (folder / other.name).hardlink_to(other)
            yield folder / file.name


def test_an_image_is_read_or_refused_wherever_its_header_claims_gigabytes(tmp_path):
    pictures = [tmp_path / f"picture.{suffix}" for suffix in ("png", "jpg", "webp", "bmp", "tif")]
    for picture in pictures:
        Image.fromarray(PIXELS.transpose(1, 2, 0)).save(picture)
    rasters = [write_raster(tmp_path / name, PIXELS.astype(np.uint16)) for name in ("deep.tif", "deep.jp2", "deep.png")]
    files = [copy for file in pictures + rasters for copy in with_each_claim(file, range(88))]
    said = capped(*DECODE, *files)
    assert len(said) == len(files)
    assert all(line.startswith(("Refused", "(")) for line in said)


def test_a_picture_that_is_as_long_as_it_claims_is_refused(tmp_path):
    files = [tmp_path / f"picture.{suffix}" for suffix in ("png", "jpg", "webp")]
    for file in files:
        Image.fromarray(PIXELS.transpose(1, 2, 0)).save(file)
        os.truncate(file, 2**32)
    assert ["limit of 256 MiB" in line for line in capped(*DECODE, *files)] == [True] * 3


def test_a_shapefile_is_read_or_refused_wherever_its_headers_claim_gigabytes(tmp_path):
    labels = write_vectors(tmp_path / "labels.shp", FEATURES)
    parts = list(tmp_path.iterdir())
    places = {".shp": [24, 104, 144, 148], ".shx": [24, 100, 104], ".dbf": [4, 8]}
    copies = [copy for part, own in places.items() for copy in with_each_claim(labels.with_suffix(part), own, parts)]
    said = capped(*LABELS, *(copy.with_suffix(".shp") for copy in copies))
    assert [line.startswith(("Refused", "('water',)")) for line in said] == [True] * len(copies)


@pytest.mark.parametrize("call", ["tensor_file.read(path, 1)", "tensor_file.head_of(path)"])
def test_a_file_of_tensors_whose_header_claims_gigabytes_is_damaged(tmp_path, call):
    tensor_file.write(file := tmp_path / "model.safetensors", 1, {"a": np.zeros(2)}, {})
    said = capped("from fedrs_common import tensor_file", call, *with_each_claim(file, [0, 4]))
    assert ["is damaged" in line for line in said] == [True] * 4


def test_labels_that_nest_without_end_are_refused(tmp_path):
    depth, point = 100_000, {"type": "Point", "coordinates": [9, 45]}
    feature = {"type": "Feature", "properties": {"class": "water", "more": "DEEP"}, "geometry": "SHAPE"}
    outline = json.dumps({"type": "FeatureCollection", "features": [feature]})
    collections = '{"type": "GeometryCollection", "geometries": [' * depth + json.dumps(point) + "]}" * depth
    texts = {
        "lists.geojson": "[" * depth,
        "field.geojson": outline.replace('"SHAPE"', json.dumps(point)).replace('"DEEP"', "[" * depth + "]" * depth),
        "shape.geojson": outline.replace('"SHAPE"', collections),
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    package = write_vectors(tmp_path / "shape.gpkg", FEATURES, layer="labels", SPATIAL_INDEX="NO")
    with closing(sqlite3.connect(package)) as database, database:
        blob = b"GP\0\1" + struct.pack("<i", 32632) + struct.pack("<BII", 1, 7, 1) * depth + shapely.Point(0, 0).wkb
        database.execute("UPDATE labels SET geom = ?", [blob])
    shapefile = write_vectors(tmp_path / "crs.shp", FEATURES)
    shapefile.with_suffix(".prj").write_text("PROJCS[" * depth + "]" * depth)
    said = capped(*LABELS, *(tmp_path / name for name in texts), package, shapefile)
    assert [line.startswith("Refused") for line in said] == [True] * 5


def test_a_sidecar_that_nests_without_end_is_passed_over(tmp_path):
    depth = 100_000
    noted = write_raster(tmp_path / "noted.tif", PIXELS)
    (tmp_path / "noted.tif.aux.xml").write_text(f"<PAMDataset>{'<a>' * depth}{'</a>' * depth}</PAMDataset>")
    placed = write_raster(tmp_path / "placed.tif", PIXELS, crs=None)
    (tmp_path / "placed.prj").write_text("PROJCS[" * depth + "]" * depth)
    assert capped(*DECODE, noted, placed) == ["(3, 4, 4)"] * 2
