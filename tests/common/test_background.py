"""`data.background`: the class of all that no polygon covers."""

import numpy as np
import pyogrio
import pytest
import shapely
from shapely import Point, box

from fedrs_common.dataset.resolve import deployable
from fedrs_common.errors import InputError
from fedrs_common.imagery.labels import catalogue
from fedrs_common.tasks import UNLABELLED
from tests.support.images import write_raster
from tests.support.labels import all_labels, configured, write_scene, write_vectors

PONDS = [("pond", box(5, 8, 25, 20)), ("pond", box(50, 60, 58, 90))]
TRUTH = np.ones((96, 96), np.uint8)
TRUTH[8:20, 5:25] = TRUTH[60:90, 50:58] = 0
KEYS = {"background": "rest"}


@pytest.fixture
def scene(tmp_path):
    return write_scene(tmp_path / "scenes/a.tif")


def test_polygons_of_one_class_need_a_background_which_then_has_all_other_pixels(scene, tmp_path):
    file = write_vectors(tmp_path / "l.gpkg", PONDS, "EPSG:4326")
    with pytest.raises(InputError, match=r"only the class 'pond'.*set data\.background"):
        configured(scene, labels=file)
    classes, labels = all_labels(scene, labels=file, **KEYS)
    assert classes == ["pond", "rest"]
    assert (labels == TRUTH).all()


def test_a_polygon_with_no_class_is_no_background_and_a_polygon_of_the_background_joins_it(scene, tmp_path):
    others = [(None, box(0, 0, 40, 40)), ("unlabelled", box(70, 0, 96, 9)), ("Rest", box(70, 70, 80, 80))]
    expected = TRUTH.copy()
    expected[:40, :40] = np.where(TRUTH[:40, :40], UNLABELLED, 0)
    expected[:9, 70:] = UNLABELLED
    classes, labels = all_labels(scene, labels=write_vectors(tmp_path / "l.gpkg", PONDS + others), **KEYS)
    assert classes == ["pond", "rest"]
    assert (labels == expected).all()


@pytest.mark.parametrize("fields", [[], ["osm_id"], ["osm_id", "area"]])
def test_outlines_with_no_field_of_classes_are_one_class(scene, tmp_path, fields):
    corners = [(500_000 + 30 * number, 4_999_900) for number in range(25)]
    outlines = shapely.to_wkb([box(x, y, x + 20, y + 20) for x, y in corners])
    file, cells = tmp_path / "huts.gpkg", [np.arange(25)] * len(fields)
    pyogrio.raw.write(str(file), outlines, cells, fields, crs="EPSG:32632", geometry_type="Polygon")
    with pytest.raises(InputError, match=r"no field called class or label.*data\.background"):
        configured(scene, labels=file)
    classes, labels = all_labels(scene, labels=file, **KEYS)
    assert (classes, np.sum(labels == 0)) == (["huts", "rest"], 25 * 4)
    assert (all_labels(scene, labels=file, classes=["building", "rest"], **KEYS)[1] == labels).all()


def test_a_scene_with_no_polygon_is_all_background_unless_no_scene_has_one(scene, tmp_path):
    bare, file = write_scene(scene.with_name("b.tif"), left=5000), write_vectors(tmp_path / "l.gpkg", PONDS)
    found = catalogue.listing_for(scene.parent, configured(scene.parent, labels=file, **KEYS))
    assert found.pixels == {"pond": 480, "rest": 2 * 96 * 96 - 480}
    assert f"1 of the 2 scenes, such as {bare}, have no feature and are all 'rest'" in found.findings[-1]
    with pytest.raises(InputError, match=r"would be all data\.background, as the labels do not overlap it"):
        configured(bare, labels=file, **KEYS)


def test_points_get_no_background(scene, tmp_path, caplog):
    file = write_vectors(tmp_path / "l.gpkg", [("pond", Point(9.5, 9.5)), ("rest", Point(40.5, 9.5))])
    assert np.sum(all_labels(scene, labels=file, **KEYS)[1] != UNLABELLED) == 2
    assert "data.background is not used" in caplog.text


def test_a_background_is_refused_where_it_can_do_nothing(scene, tmp_path):
    with pytest.raises(InputError, match=r"Set data\.task = 'segment'"):
        configured(scene, task="classify", labels=write_vectors(tmp_path / "l.gpkg", PONDS), **KEYS)
    with pytest.raises(InputError, match=r"no effect.*give it its value in data\.legend"):
        configured(scene, labels=write_raster(tmp_path / "l.tif", TRUTH[None]), **KEYS)


def test_a_data_server_can_deal_chips_with_a_background_under_noise(scene, tmp_path):
    file = write_vectors(tmp_path / "l.gpkg", PONDS)
    config = configured(scene, labels=file, **KEYS)
    config = config.changed("privacy", epsilon=8).changed("training", algorithm="fed3r").changed("model", frozen=True)
    assert deployable(config).noised
    with pytest.raises(InputError, match="Noise is for each polygon"):
        deployable(config.changed("data", background=None))
