"""Scenes with polygons, points or a label raster over them."""

import itertools

import numpy as np
import pytest
import shapely
from rasterio import Affine, warp
from shapely import Point, box

from fedrs_common.dataset import test_sets
from fedrs_common.errors import InputError
from fedrs_common.imagery import partition
from fedrs_common.imagery.labels import catalogue
from fedrs_common.imagery.reader import Reader
from fedrs_common.tasks import UNLABELLED
from tests.support.images import write_raster
from tests.support.labels import UTM, addresses, all_labels, configured, painted, write_scene, write_vectors

FEATURES = [("water", box(10, 20, 20, 26)), ("forest", box(4, 6, 70, 50)), ("water", box(80, 60, 120, 90))]
TRUTH = np.full((96, 96), UNLABELLED, np.uint8)
TRUTH[6:50, 4:70] = 0
TRUTH[20:26, 10:20] = TRUTH[60:90, 80:] = 1
LEGEND = {"forest": 0, "water": 1}
HALVES = [("forest", box(0, 0, 120, 240)), ("water", box(120, 0, 240, 240))]


@pytest.fixture
def scene(tmp_path):
    return write_scene(tmp_path / "scenes/a.tif")


@pytest.mark.parametrize(("name", "crs"), [("l.shp", UTM), ("l.geojson", "EPSG:4326"), ("l.gpkg", "EPSG:3035")])
def test_polygons_in_any_crs_label_their_pixels_with_the_smaller_on_top(scene, tmp_path, name, crs):
    classes, labels = all_labels(scene, labels=write_vectors(tmp_path / name, FEATURES, crs))
    assert classes == ["forest", "water"]
    assert (labels == TRUTH).all()


def test_a_legend_names_a_fields_codes_and_its_colours_only_order_and_paint(scene, tmp_path, caplog):
    coded = [({"forest": 7, "water": 3}[name], shape) for name, shape in FEATURES] + [(9, box(0, 90, 5, 95))]
    file = write_vectors(tmp_path / "coded.gpkg", coded, field="kind")
    assert (all_labels(scene, labels=file, label_field="kind", legend={"forest": 7, "water": 3})[1] == TRUTH).all()
    assert "1 feature is left out, as data.legend lacks 9" in caplog.text
    named = write_vectors(tmp_path / "named.gpkg", FEATURES)
    assert configured(scene, labels=named, legend={"water": "#0000FF"}).classes == ["water", "forest"]


@pytest.mark.parametrize(
    ("values", "profile"),
    [
        (TRUTH, {}),
        (np.where(TRUTH == UNLABELLED, np.nan, TRUTH).astype("float32"), {"nodata": None}),
        (TRUTH[::2, ::2], {"pixel_m": 20}),
        (TRUTH.repeat(10, 0).repeat(10, 1), {"pixel_m": 1}),
        (TRUTH[:, 4:], {"left": 40}),
        (TRUTH[::-1], {"transform": Affine(10, 0, 500_000, 0, 10, 5_000_000 - 960)}),
    ],
)
def test_a_label_raster_may_be_on_any_grid(scene, caplog, values, profile):
    file = write_raster(scene.with_name("truth.tif"), values[None], **{"nodata": UNLABELLED, **profile})
    assert (all_labels(scene.parent, labels=file, legend=LEGEND)[1] == TRUTH).all()
    assert not caplog.text


@pytest.mark.slow
def test_a_label_raster_may_be_in_another_crs(scene, tmp_path):
    fine, place = TRUTH.repeat(4, 0).repeat(4, 1)[None], Affine(2.5, 0, 500_000, 0, -2.5, 5_000_000)
    values, transform = warp.reproject(fine, src_transform=place, src_crs=UTM, dst_crs="EPSG:4326", src_nodata=255)
    file = write_raster(tmp_path / "truth.tif", values, crs="EPSG:4326", transform=transform, nodata=255)
    assert (all_labels(scene, labels=file, legend=LEGEND)[1] == TRUTH).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stored", "transform"),
    [
        (lambda values: values[:, ::-1], Affine(10, 0, 500_000, 0, 10, 5_000_000 - 960)),
        (lambda values: values[:, ::-1].swapaxes(1, 2), Affine(0, 10, 500_000, 10, 0, 5_000_000 - 960)),
    ],
)
def test_labels_follow_a_scene_that_is_not_stored_with_north_up(tmp_path, stored, transform):
    scene = write_raster(tmp_path / "images/a.tif", stored(addresses(96, 90)), transform=transform)
    assert (all_labels(scene, (96, 90), labels=write_vectors(tmp_path / "l.gpkg", FEATURES))[1] == TRUTH[:, :90]).all()
    with pytest.warns(UserWarning, match="transform"):
        write_raster(tmp_path / "masks/a.tif", stored(TRUTH[None, :, :90]), crs=None, transform=None)
    assert (all_labels(tmp_path, (96, 90), legend=LEGEND)[1] == TRUTH[:, :90]).all()


def test_labels_on_nodata_count_nowhere(tmp_path, caplog):
    values = addresses(96, 96)
    values[:, :24] = 0
    scene = write_raster(tmp_path / "a.tif", values, nodata=0)
    _, labels = all_labels(scene, labels=write_vectors(tmp_path / "l.gpkg", FEATURES))
    assert (labels[:24] == UNLABELLED).all()
    assert (labels[24:] == TRUTH[24:]).all()
    assert f"{18 * 66:,} labelled pixels are left out" in caplog.text


def test_the_footprint_is_a_chips(scene, tmp_path):
    data = configured(scene, labels=write_vectors(tmp_path / "l.gpkg", FEATURES), chip_size=32).data
    assert (data.pixel_m, data.scene_m) == (10, 320)


@pytest.mark.slow
@pytest.mark.parametrize("size", [16, 128])
def test_sides_are_blocks_of_ground_with_a_gap_between_them(tmp_path, size):
    write_scene(tmp_path / "may.tif", 240, 240)
    write_scene(tmp_path / "june.tif", 240, 235, left=50)
    config = configured(tmp_path, labels=write_vectors(tmp_path / "l.gpkg", HALVES), image_size=size)
    (share,) = partition.deal(config)

    def ground(items, name, width):
        labelled = painted([item for item in items if item.path.stem == name], config, (240, width)) != UNLABELLED
        return labelled[:, -235:]

    train, test = (ground(items, "may", 240) for items in (share.train, share.held_out))
    assert (train == ground(share.train, "june", 235)).all()
    assert (test == ground(share.held_out, "june", 235)).all()
    assert 0.08 < test.mean() < 0.3
    assert (train | test).mean() > 0.88
    for row, column in itertools.product(range(5), repeat=2):
        assert not (np.pad(train, 2)[row : row + 240, column : column + 235] & test).any()


def test_a_test_source_is_all_test_and_then_everything_trains(scene, tmp_path):
    other = write_scene(tmp_path / "other.tif")
    config = configured(scene, labels=write_vectors(tmp_path / "l.gpkg", FEATURES), test_path=other)
    assert not partition.deal(config)[0].held_out
    assert (painted(test_sets.images(config, other), config, (96, 96)) == TRUTH).all()


def test_points_and_small_polygons_get_a_chip_on_their_middle(scene, tmp_path):
    features = [("well", Point(30.2, 40.2)), ("roof", box(60, 10, 66, 14)), ("well", Point(1, 95))]
    file = write_vectors(tmp_path / "l.geojson", features, "EPSG:4326")
    config = configured(scene, task="classify", labels=file, test_path="elsewhere")
    examples = [item.example(Reader.of(config), config.classes) for item in partition.deal(config)[0].train]
    corners = {(config.classes[label], *pixels[0, 0, :2].tolist()) for pixels, label in examples}
    assert corners == {("well", 32, 22), ("roof", 4, 55), ("well", 80, 0)}


@pytest.mark.slow
@pytest.mark.parametrize("as_raster", [False, True])
def test_large_areas_get_a_grid_and_no_held_out_chip_touches_a_training_one(tmp_path, as_raster):
    scene = write_scene(tmp_path / "a.tif", 240, 240)
    values = (np.indices((1, 240, 240))[2] >= 120).astype(np.uint8)
    file = write_raster(tmp_path / "l.tif", values) if as_raster else write_vectors(tmp_path / "l.gpkg", HALVES)
    keys = {"task": "classify", "labels": file, "legend": LEGEND, "chip_size": 12}
    every = catalogue.dealt_images(configured(scene, test_path="elsewhere", **keys))
    assert len(every) == 400
    assert all((item.class_name == "water") == (item.chip.box.left >= 120) for item in every)
    (share,) = partition.deal(configured(scene, **keys))
    train, test = (
        shapely.union_all([box(x, y, x + w, y + h) for x, y, w, h in (item.chip.box for item in items)])
        for items in (share.train, share.held_out)
    )
    assert (len(share.train) > 180, len(share.held_out) > 40, train.intersects(test)) == (True, True, False)


def test_what_is_repaired_or_left_out_is_counted(scene, tmp_path, caplog):
    bow_tie = shapely.Polygon([(0, 60), (40, 90), (40, 60), (0, 90)])
    odd = [("water", bow_tie), (None, box(0, 0, 3, 3)), ("water", None), ("water", box(500, 0, 510, 5))]
    _, labels = all_labels(scene, labels=write_vectors(tmp_path / "l.gpkg", FEATURES + odd))
    assert (labels[75, 3], labels[75, 36], labels[62, 20], labels[1, 1]) == (1, 1, UNLABELLED, UNLABELLED)
    for phrase in (
        "1 feature is repaired for invalid geometry, such as feature 4: Self-intersection",
        "1 feature is left out for having no class",
        "1 feature is left out for having no geometry",
        "1 of the 5 features",
    ):
        assert phrase in caplog.text


FAR = [(name, shapely.transform(shape, lambda points: points + 9000)) for name, shape in FEATURES]


def two_layers(folder):
    write_vectors(folder / "l.gpkg", FEATURES, layer="a")
    return write_vectors(folder / "l.gpkg", FEATURES, layer="b")


def not_json(folder):
    (folder / "l.geojson").write_text("forest, water")
    return folder / "l.geojson"


@pytest.mark.parametrize(
    ("write", "keys", "phrase"),
    [
        (
            lambda d: write_vectors(d / "l.gpkg", FAR),
            {},
            r"do not overlap it: it covers longitudes 9\.000.* covers longitudes 10\.1",
        ),
        (lambda d: write_raster(d / "l.tif", TRUTH[None], left=9000), {"legend": LEGEND}, "do not overlap it"),
        (lambda d: write_vectors(d / "l.shp", FEATURES, stated=None), {}, r"has no CRS\. Its \.prj file is missing"),
        (lambda d: write_vectors(d / "l.gpkg", FEATURES, stated=None), {}, "has no CRS"),
        (lambda d: write_vectors(d / "l.geojson", FEATURES, stated=None), {}, "has no CRS or a wrong one"),
        (lambda d: write_raster(d / "l.tif", TRUTH[None], crs=None, left=10), {"legend": LEGEND}, "has no CRS"),
        (
            lambda d: write_vectors(d / "l.shp", FEATURES),
            {"label_field": "klass"},
            "no field 'klass'. Did you mean 'class'",
        ),
        (lambda d: write_raster(d / "l.tif", TRUTH[None] / 7), {"legend": LEGEND}, "it has fractions"),
        (lambda d: write_raster(d / "l.tif", TRUTH[None]), {"legend": {"a": 8, "b": 9}}, "data.legend lacks 255"),
        (lambda d: write_raster(d / "l.tif", TRUTH[None]), {"legend": {"a": 1, "b": 1}}, "gives 1 to both"),
        (
            lambda d: write_raster(d / "l.tif", TRUTH[None]),
            {"label_field": "class"},
            "label_field would have no effect",
        ),
        (lambda d: write_vectors(d / "l.shp", FEATURES), {"task": "multilabel"}, "gives each place one class"),
        (two_layers, {}, "has the layers 'a', 'b'"),
        (not_json, {}, "cannot be read"),
        (lambda d: d / "l.shp", {}, "No such file"),
    ],
)
def test_bad_labels_are_named(scene, tmp_path, write, keys, phrase):
    with pytest.raises(InputError, match=phrase):
        configured(scene, labels=write(tmp_path), **keys)


def test_a_scene_with_no_crs_is_named(tmp_path):
    with pytest.raises(InputError, match=r"a\.tif is skipped because it has no CRS.*gdal_edit"):
        configured(write_scene(tmp_path / "a.tif", crs=None), labels=write_vectors(tmp_path / "l.gpkg", FEATURES))


@pytest.mark.parametrize("keys", [{"chip_size": 32}, {"legend": {"Sea": 1}}, {"label_field": "class"}])
def test_keys_for_chips_are_refused_for_class_folders(scenes, keys):
    with pytest.raises(InputError, match="would have no effect"):
        configured(scenes, task="classify", **keys)


def test_landsat_has_the_same_labels_from_its_shapefile_another_crs_and_its_raster(real_data, tmp_path):
    import pyogrio

    root = real_data("landsat_polygons")
    meta, _, shapes, cells = pyogrio.raw.read(root / "training_data.shp")
    moved = shapely.transform(
        shapely.from_wkb(shapes), lambda xy: np.transpose(warp.transform(meta["crs"], "EPSG:4326", *xy.T))
    )
    other = str(tmp_path / "other.geojson")
    pyogrio.raw.write(other, shapely.to_wkb(moved), cells, meta["fields"], crs="EPSG:4326", geometry_type="Polygon")
    legend = {"forest": 1, "water": 2, "herbaceous": 3, "barren": 4, "urban": 5}

    def labels(file, **keys):
        scene = root / "LE70220491999322EDC01_stack.gtif"
        config = configured(scene, labels=file, legend=legend, image_size=32, scale=10000, **keys)
        found = catalogue.listing_for(scene, config)
        assert list(map(found.pixels.get, legend)) == [383, 16, 145, 106, 68]
        return {item.name: item.example(Reader.of(config), config.classes)[1].tobytes() for item in found.items}

    # Two polygons have each other's names, so the raster follows the field of codes.
    by_code = [labels(file, label_field="id") for file in (root / "training_data.shp", other)]
    assert by_code == [labels(root / "training_data.gtif")] * 2
