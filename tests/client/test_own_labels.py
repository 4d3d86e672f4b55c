"""A station with labels of its own over its scenes."""

import pytest
from shapely import box

from fedrs_client.own_config import OwnConfig
from fedrs_client.store import folder_watch, images
from fedrs_common.config import parse
from fedrs_common.errors import InputError
from fedrs_common.imagery.sensor import Sensor
from tests.support.labels import write_scene, write_vectors

PLANNED = parse({"data": {"task": "segment", "classes": ["forest", "water"], "image_size": 16, "test_path": "there"}})


def test_its_own_field_and_legend_lead_to_the_federations_classes(tmp_path):
    file = write_vectors(tmp_path / "l.shp", [(7, box(0, 0, 16, 16)), (3, box(16, 0, 20, 2))], field="kind")
    settings = {"data": {"label_field": "kind", "legend": {"lake": 7, "Forest": 3}, "aliases": {"lake": "water"}}}
    own = OwnConfig.checked(settings, Sensor(), file)
    own.require_effect(PLANNED, has_own_images=True)
    source = images.own_folder(write_scene(tmp_path / "a.tif"), own.labelling(PLANNED), None)
    counts = [[int((view.label == index).sum()) for index in (0, 1)] for view in source.views(range(len(source)))]
    assert (counts, source.footprint) == ([[0, 256], [8, 0]], (10, 160))


def test_a_change_to_the_labels_is_noticed(tmp_path):
    scene, states = write_scene(tmp_path / "a.tif"), set()
    for name in ("forest", "water"):
        file = write_vectors(tmp_path / "l.shp", [(name, box(0, 0, 9, 9))])
        states |= {folder_watch.state_of(scene, file).fingerprint, folder_watch.state_of(scene, file).fingerprint}
    assert len(states) == 2


@pytest.mark.parametrize(
    ("data", "has_own_images", "phrase"),
    [
        ({"labels": "l.gpkg"}, False, "data.labels would have no effect without --data"),
        ({"labels": "l.tif", "label_field": "kind"}, True, "data.label_field would have no effect without polygons"),
        ({"chip_size": 32}, True, "data.chip_size would have no effect, as the coordinator decides it"),
    ],
)
def test_a_key_that_would_have_no_effect_is_an_error(data, has_own_images, phrase):
    with pytest.raises(InputError, match=phrase):
        OwnConfig.checked({"data": data}, Sensor()).require_effect(PLANNED, has_own_images=has_own_images)


def test_the_federations_labels_are_not_the_stations():
    assert OwnConfig.checked({"data": {"labels": "l.gpkg"}, "stations": {"count": 2}}, Sensor()).labels is None
