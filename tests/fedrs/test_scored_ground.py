"""What a run and `fedrs evaluate` count of a scene: its own pixels, in units of polygons, blocks or images."""

import shutil

import numpy as np
import pytest
import shapely
from PIL import Image

import fedrs
from fedrs.predict import evaluation
from fedrs.simulation import simulator
from fedrs_common.imagery import partition
from fedrs_common.imagery.reader import Reader
from fedrs_common.tasks import UNLABELLED
from tests.support.labels import configured, write_pair, write_scene, write_vectors
from tests.support.processes import small_config

SOLVED = ("model.frozen=true", "training.algorithm=fed3r", "training.rounds=1")
LEGEND = {"field": 1, "wood": 2}


def speckled(root, pictures, side=64):
    """Write pictures whose labels change from pixel to pixel, and return how many each class has."""
    masks = np.random.default_rng(list(root.name.encode())).integers(3, size=(pictures, side, side), dtype=np.uint8)
    for number, mask in enumerate(masks):
        write_pair(root, str(number), Image.fromarray(mask), np.stack([100 * mask] * 3))
    return np.bincount(masks.ravel())[1:].tolist()


def groups_of(config):
    """For each held-out chip, the groups of its labelled pixels."""
    truths = [item.truth(Reader.of(config), config.classes) for item in partition.deal(config)[0].held_out]
    return [set(truth.groups[truth.pixels != UNLABELLED].tolist()) for truth in truths]


def test_enlarged_and_shrunk_chips_are_scored_on_the_scenes_own_pixels_as_one_test_set(tmp_path):
    speckled(tmp_path / "data" / "train", 4)
    pixels, names = speckled(tmp_path / "data" / "test", 2), set()
    for chip in (8, 24, 64):
        own = ("data.task=segment", "data.legend={field=1, wood=2}", f"data.chip_size={chip}")
        run = tmp_path / str(chip)
        summary = simulator.run(small_config(tmp_path / "data", *own, *SOLVED), run)
        report = evaluation.evaluate(fedrs.load_model(run), run, tmp_path / "data")
        assert np.sum(summary["confusion"], axis=1).tolist() == np.sum(report["confusion"], axis=1).tolist() == pixels
        assert report["interval"] == pytest.approx(summary["interval"], abs=0.002)
        assert summary["interval"][0] < summary["mean_iou"] <= summary["interval"][1]
        names |= {summary["test_set_id"], report["test_set_id"]}
    assert len(names) == 1


def test_a_polygon_is_one_unit_however_many_chips_it_lies_on(tmp_path):
    for side, left in (("train", 5000), ("test", 0)):
        write_scene(tmp_path / "scenes" / side / "scene.tif", left=left)
    shapes = [("field", shapely.box(0, 0, 96, 20)), *(("wood", shapely.box(x, 50, x + 2, 52)) for x in range(0, 15, 3))]
    labels = write_vectors(tmp_path / "labels.geojson", [*shapes, ("wood", shapely.box(500, 0, 596, 96))])
    *of_field, of_woods = groups_of(configured(tmp_path / "scenes", labels=labels))
    assert len(of_field) == 12
    assert len(set().union(*of_field)) == 1
    assert len(of_woods) > 1


@pytest.mark.parametrize(("pictures", "is_whole"), [(3, True), (1, False)])
def test_a_test_picture_is_one_unit_unless_it_is_the_only_one(tmp_path, pictures, is_whole):
    speckled(tmp_path / "train", 1)
    speckled(tmp_path / "test", pictures)
    of_first = set().union(*groups_of(configured(tmp_path, legend=LEGEND))[:16])
    assert len(of_first) == 1 if is_whole else len(of_first) > 20


def test_each_held_out_block_is_a_unit(tmp_path):
    speckled(tmp_path, 1, side=160)
    groups = groups_of(configured(tmp_path, legend=LEGEND))
    assert {len(own) for own in groups} == {1}
    assert len(set().union(*groups)) > 5


def test_a_test_set_keeps_its_name_at_any_size_in_any_folder_and_not_with_another_seed(scenes, tmp_path):
    def name(run, data, *settings):
        return simulator.run(small_config(data, *SOLVED, *settings), tmp_path / run)["test_set_id"]

    first = name("first", scenes)
    assert first == name("larger", shutil.copytree(scenes, tmp_path / "copy"), "data.image_size=48", "stations.count=2")
    assert first != name("other", scenes, "seed=5")


def test_a_station_alone_is_scored_on_the_federations_test_set_with_as_wide_an_interval(scenes, tmp_path):
    alone, together = (
        simulator.run(small_config(scenes, f"training.algorithm={name}", "training.rounds=1"), tmp_path / name)
        for name in ("local", "fedavg")
    )
    assert alone["test_set_id"] == together["test_set_id"]
    low, high = alone["interval"]
    assert high - low > 3.84 / (alone["test_images"] + 3.84)
