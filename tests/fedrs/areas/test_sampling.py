from collections import Counter

import numpy as np
import pyogrio
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st

import fedrs
from fedrs.areas import class_map, sampling
from tests.support.class_maps import NAMES, interpret, landscape, rows_of, write_map
from tests.support.images import noise, write_raster


def test_a_geopackage_has_empty_references_and_nothing_that_shows_a_class(here):
    points = fedrs.sample("map.tif", "points.gpkg", count=120)
    meta, _, _, (references, marks) = pyogrio.raw.read("points.gpkg")
    assert (meta["fields"].tolist(), meta["crs"], meta["geometry_type"]) == (
        ["reference", "sample"],
        "EPSG:32632",
        "Point",
    )
    assert references.tolist() == [None] * 120
    assert len(set(marks)) == 120
    mapped = pyogrio.raw.read(interpret(here / "points.gpkg", "map.tif"))[3][0]
    assert Counter(mapped) == points
    assert points["water"] == 20  # It has 5% of the map.
    assert (mapped[1:] != mapped[:-1]).sum() > 50


def test_a_seed_draws_the_same_points_however_the_map_is_read(here, monkeypatch):
    fedrs.sample("map.tif", "first.csv", count=50, seed=3)
    fedrs.sample("map.tif", "other.csv", count=50, seed=4)
    monkeypatch.setattr(class_map, "STRIP_PIXELS", 200)
    fedrs.sample("map.tif", "again.csv", count=50, seed=3)
    first, other, again = (
        [row["longitude"] for row in rows_of(here / f"{n}.csv")] for n in ("first", "other", "again")
    )
    assert first == again
    assert len(set(first) & set(other)) < 25


def test_points_fall_by_true_area_on_a_grid_of_degrees(tmp_path):
    grid = {"crs": "EPSG:4326", "transform": rasterio.Affine(0.1, 0, 0, 0, -0.1, 80)}
    fedrs.sample(write_map(tmp_path / "map.tif", np.ones((800, 200)), **grid), tmp_path / "points.csv", count=3000)
    north = np.mean([float(row["latitude"]) > 40 for row in rows_of(tmp_path / "points.csv")])
    assert north == pytest.approx(1 - np.sin(np.radians(40)) / np.sin(np.radians(80)), abs=0.025)


@given(st.lists(st.sampled_from([1, 2, 30, 500, 10**6]), min_size=1, max_size=12), st.integers(0, 1500))
def test_every_class_gets_enough_points_and_no_more_than_its_pixels(sizes, more):
    pixels = np.array(sizes)
    count = min(np.minimum(pixels, 2).sum() + more, pixels.sum())
    points = sampling.allocated(count, pixels, pixels * 0.09)
    assert points.sum() == count
    assert (points <= pixels).all()
    assert (points >= np.minimum(pixels, np.clip(count // (2 * len(sizes)), 2, 50))).all()


def test_a_precision_is_just_met_by_the_worst_of_maps(tmp_path):
    mapped, truth = np.random.default_rng(0).integers(1, 3, (2, 100, 100))
    points = fedrs.sample(write_map(tmp_path / "map.tif", mapped), tmp_path / "points.csv", precision=0.05)
    interpret(tmp_path / "points.csv", write_map(tmp_path / "truth.tif", truth))
    result = fedrs.assess(tmp_path / "map.tif", tmp_path / "points.csv")
    assert sum(points.values()) == pytest.approx((1.96 * 0.5 / 0.05) ** 2, abs=4)
    for share in (result["accuracy_95"], *(one["hectares_95"] / result["hectares"] for one in result["classes"])):
        assert 0.049 < share <= 0.05


def test_labelled_points_are_never_replaced(here):
    with pytest.raises(fedrs.InputError, match=r"points\.csv has been changed"):
        fedrs.sample("map.tif", "points.csv", count=90)
    assert {row["reference"] for row in rows_of(here / "points.csv")} == set(NAMES.values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give either --count"),
        ({"count": 9, "precision": 0.1}, "Give either --count"),
        ({"count": 5}, "too few for two in each of 3 classes. Give at least 6"),
        ({"count": 5000}, "only 3,480 pixels"),
        ({"count": -1}, "must be from 1"),
        ({"precision": 3}, "such as 0.03"),
        ({"precision": 0.001}, "more than 3,480 points"),
    ],
)
def test_an_impossible_size_is_refused(here, options, message):
    with pytest.raises(fedrs.InputError, match=message):
        fedrs.sample("map.tif", "new.csv", **options)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: write_map(path, landscape()[0], crs=None), "no grid with a CRS"),
        (lambda path: write_map(path, np.full((9, 9), 255)), "all of it is nodata"),
        (lambda path: write_raster(path, noise(1, 0, 1, "float32")), "no map of classes"),
        (lambda path: write_raster(path, noise(1, 0, 9000, "uint16", 64)), "no map of classes"),
        (lambda path: write_raster(path, noise(3, 0, 9, "uint8")), "has 3 bands"),
        (lambda path: write_map(path, np.ones((9, 9)), {0: "a"}, descriptions=["a"]), "several labels"),
    ],
)
def test_what_is_no_class_map_is_named(tmp_path, write, message):
    write(tmp_path / "map.tif")
    with pytest.raises(fedrs.InputError, match=message):
        fedrs.sample(tmp_path / "map.tif", tmp_path / "points.csv", count=20)


CATEGORIES = "<CategoryNames><Category/><Category>oak</Category><Category>pine</Category></CategoryNames>"
TABLE = "<GDALRasterAttributeTable>" + "".join(f"<FieldDefn><Usage>{use}</Usage></FieldDefn>" for use in (2, 5))
TABLE += "<Row><F>oak</F><F>1</F></Row><Row><F>pine</F><F>2</F></Row></GDALRasterAttributeTable>"
ATTRIBUTES = '<PAMDataset><PAMRasterBand band="1">{}</PAMRasterBand></PAMDataset>'
STYLE = '<qgis><paletteEntry value="1" label="{}"/><paletteEntry value="2" label="{}"/></qgis>'


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("map.tif.aux.xml", ATTRIBUTES.format(CATEGORIES), {"oak": 5, "pine": 5}),
        ("map.tif.aux.xml", ATTRIBUTES.format(TABLE), {"oak": 5, "pine": 5}),
        ("map.qml", STYLE.format("oak", "pine"), {"oak": 5, "pine": 5}),
        ("map.qml", STYLE.format("tree", "tree"), {"tree": 10}),
        ("other.qml", STYLE.format("oak", "pine"), {"1": 5, "2": 5}),
    ],
)
def test_the_map_of_another_program_has_the_names_that_a_gis_gave_it(tmp_path, name, text, expected):
    values = np.array([[1, 2, np.nan, -9999]] * 9)
    write_map(tmp_path / "map.tif", values, {}, dtype="float32", nodata=-9999)
    (tmp_path / name).write_text(text)
    assert fedrs.sample(tmp_path / "map.tif", tmp_path / "points.csv", count=10) == expected
