"""`fedrs evaluate` and later runs score nothing that a model was trained on."""

import shutil

import pytest
import torch
from PIL import Image
from shapely import box
from torch.utils.data import TensorDataset

import fedrs
from fedrs.predict import evaluation
from fedrs.predict.evaluation_text import describe
from fedrs.simulation import simulator
from fedrs_common import tensor_file
from tests.support.images import CLASSES, write_folder
from tests.support.labels import write_scene, write_vectors
from tests.support.processes import small_config

SOLVED = ("model.name=cnn", "model.frozen=true", "training.algorithm=fed3r", "training.rounds=1")
TRAINED = ("model.name=cnn", "training.algorithm=fedavg", "training.rounds=1")
FIELDS = [("forest", box(0, 0, 48, 60)), ("water", box(48, 0, 400, 60))]


def evaluated(model, data, labels=None):
    return evaluation.evaluate(fedrs.load_model(model), model, data, labels)


def pixels(report):
    return sum(map(sum, report["confusion"]))


@pytest.fixture(scope="module")
def run(tmp_path_factory, scenes):
    folder = tmp_path_factory.mktemp("run")
    return folder, simulator.run(small_config(scenes, *TRAINED), folder)


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    home = tmp_path_factory.mktemp("mapped")
    scene, labels = write_scene(home / "a.tif"), write_vectors(home / "l.gpkg", FIELDS)
    config = small_config(scene, *TRAINED, "data.task=segment", f"data.labels={labels}", "stations.count=1")
    return home / "run", labels, simulator.run(config, home / "run")


def test_the_training_folder_gives_the_runs_own_test_under_any_names_and_formats(run, scenes, tmp_path):
    folder, summary = run
    for file in scenes.glob("*/*.png"):
        (tmp_path / file.parent.name).mkdir(exist_ok=True)
        with Image.open(file) as image:
            image.save(tmp_path / file.parent.name / f"copy-{file.stem}.bmp")
    for report in (evaluated(folder, scenes), evaluated(folder / "model.safetensors", tmp_path)):
        assert (report["images"], report["trained_on"], report["is_test"]) == (12, 48, True)
        assert report["confusion"] == summary["confusion"]
        assert "48 images or their ground, which were trained on" in "".join(describe(report))


def test_new_images_are_all_scored(run, tmp_path):
    report = evaluated(run[0], write_folder(tmp_path, 4, first=900))
    assert (report["images"], report["trained_on"], report["is_test"], report["held_out"]) == (12, 0, True, None)


def test_images_that_were_all_trained_on_are_called_no_test(run, scenes, tmp_path):
    for name in CLASSES:
        (tmp_path / name).mkdir()
        shutil.copy(scenes / name / "0.png", tmp_path / name)
    report = evaluated(run[0], tmp_path)
    assert (report["images"], report["is_test"]) == (3, False)
    assert "This is no test" in "".join(describe(report))


def test_a_model_file_alone_claims_no_test_and_gives_the_held_out_part(run, scenes, tmp_path):
    folder, summary = run
    report = evaluated(tmp_path / shutil.copy(folder / "model.safetensors", tmp_path), scenes)
    assert (report["images"], report["is_test"], report["side"]) == (60, None, None)
    assert report["held_out"] == {"images": 12, "accuracy": summary["accuracy"], "interval": summary["interval"]}
    assert "the test is the 12 images held out" in "".join(describe(report))


def test_the_training_scene_and_another_date_of_it_are_scored_on_the_runs_held_out_ground(mapped, tmp_path):
    folder, labels, summary = mapped
    report = evaluated(folder, folder.with_name("a.tif"), labels)
    assert (report["confusion"], report["side"], report["is_test"]) == (summary["confusion"], None, True)
    assert pixels(evaluated(folder, write_scene(tmp_path / "later.tif", 70, 96), labels)) == pixels(report) < 96 * 20


def test_other_ground_and_other_polygons_on_the_training_scene_are_scored(mapped, tmp_path):
    folder, labels, _ = mapped
    assert pixels(evaluated(folder, write_scene(tmp_path / "east.tif", left=2000), labels)) == 96 * 60
    survey = write_vectors(tmp_path / "survey.gpkg", [("forest", box(0, 64, 96, 96))])
    assert pixels(evaluated(folder, folder.with_name("a.tif"), survey)) > 0.8 * 96 * 32


def test_a_model_file_is_the_same_wherever_the_labels_lie(mapped, tmp_path):
    scene = write_scene(tmp_path / "b.tif", left=2000)
    labels = write_vectors(tmp_path / "l.gpkg", [("forest", box(200, 30, 220, 90)), ("water", box(230, 0, 290, 50))])
    config = small_config(scene, *TRAINED, "data.task=segment", f"data.labels={labels}", "stations.count=1")
    simulator.run(config, tmp_path / "run")
    here, there = (tensor_file.read(run / "model.safetensors", 99)[1] for run in (mapped[0], tmp_path / "run"))
    assert here == there


def test_a_run_that_starts_from_a_model_keeps_its_test_under_another_seed(run, scenes, tmp_path):
    folder, summary = run
    later = simulator.run(small_config(scenes, *TRAINED, "seed=1", f"model.start_from={folder}"), tmp_path / "run")
    assert (later["train_images"], later["test_images"]) == (summary["train_images"], summary["test_images"])
    for name in CLASSES:
        (tmp_path / "fifths" / name).mkdir(parents=True)
        for number in range(4, 20, 5):
            shutil.copy(scenes / name / f"{number}.png", tmp_path / "fifths" / name)
    assert evaluated(tmp_path / "run", tmp_path / "fifths")["trained_on"] == 0


def test_a_test_path_loses_what_this_run_and_the_one_before_trained_on(run, scenes, tmp_path):
    train, test = write_folder(tmp_path / "train", 4, first=900), write_folder(tmp_path / "test", 3, first=903)
    shutil.copy(scenes / "Sea" / "0.png", test / "Sea")
    config = small_config(train, *TRAINED, f"data.test_path={test}", f"model.start_from={run[0]}")
    assert simulator.run(config, tmp_path / "run")["test_images"] == 6


def test_landsat_is_scored_on_its_held_out_ground_on_both_dates(real_data, tmp_path):
    root = real_data("landsat_polygons")
    labels, (first, second) = root / "training_data.shp", sorted(root.glob("*_stack.gtif"))
    keys = ("data.task=segment", f"data.labels={labels}", "data.scale=10000", "data.bands=[3,2,1]", "stations.count=1")
    summary = simulator.run(small_config(first, *SOLVED, *keys), tmp_path)
    report = evaluated(tmp_path, first, labels)
    assert report["confusion"] == summary["confusion"]
    assert 0 < pixels(evaluated(tmp_path, second, labels)) == pixels(report) < 718 / 2


def test_a_python_test_set_loses_the_images_that_a_station_has(tmp_path):
    images, labels = torch.rand(12, 3, 16, 16), torch.arange(12) % 2
    station, test = TensorDataset(images[:8], labels[:8]), TensorDataset(images[5:], labels[5:])
    config = {"model": {"name": "cnn"}, "training": {"algorithm": "fedavg", "rounds": 1}}
    assert fedrs.simulate(config, tmp_path, stations=[station], test=test).summary["test_images"] == 4
