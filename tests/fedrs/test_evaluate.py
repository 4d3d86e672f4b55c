import json
import shutil
from pathlib import Path

import pytest

import fedrs
from fedrs.predict import evaluation
from fedrs.simulation import simulator
from tests.support.images import CLASSES, write_folder
from tests.support.processes import small_config

RELEASE_1 = Path(__file__).parents[1] / "releases" / "1"
LEARNS = ("training.optimizer=adam", "training.lr=0.002", "training.epochs=4", "training.rounds=3")


@pytest.fixture(scope="module")
def test_set(tmp_path_factory):
    """With a ready split, a class under an alias, and one image of the sea among the forests."""
    root = tmp_path_factory.mktemp("test-set")
    write_folder(root / "train", 2, first=200)
    write_folder(root / "test", 7, first=300)
    (root / "test" / "Sea" / "300.png").rename(root / "test" / "Forest" / "sea.png")
    (root / "test" / "Sea").rename(root / "test" / "Ocean")
    return root


@pytest.fixture(scope="module")
def run(tmp_path_factory, scenes, test_set):
    folder = tmp_path_factory.mktemp("run")
    simulator.run(small_config(scenes, *LEARNS, f"data.test_path={test_set}", "data.aliases.Ocean=Sea"), folder)
    return folder


def evaluated(model, data):
    return evaluation.evaluate(fedrs.load_model(model), model, data)


@pytest.mark.parametrize("name", ["", "model.safetensors"])
def test_a_runs_own_test_set_gives_its_accuracy(run, test_set, processes, name):
    report = json.loads(processes.start("fedrs", "evaluate", run / name, test_set, "--json").succeeds())
    summary = json.loads((run / "summary.json").read_text())
    assert (report["accuracy"], report["confusion"]) == (summary["accuracy"], summary["confusion"])
    assert (report["format"], report["images"], report["side"], report["other_sides"]) == (1, 21, "test", 6)
    assert report["confusion"] == [[7, 0, 0], [0, 7, 1], [0, 0, 6]]
    forest = {"name": "Forest", "images": 8, "precision": 1.0, "recall": 7 / 8, "f1": 14 / 15, "figure": 7 / 8}
    assert report["classes"][1] == forest


def test_all_that_is_not_scored_is_named_and_counted(run, test_set, processes, tmp_path):
    archive = shutil.copytree(test_set / "test", tmp_path / "archive")
    shutil.rmtree(archive / "Desert")
    (archive / "Forest" / "broken.png").touch()
    (archive / "Forest" / "scene.hdf").touch()
    (archive / "Forest").rename(archive / "FOR_EST")
    (tmp_path / "station").mkdir()
    shutil.copy(run / "model.safetensors", tmp_path / "station")
    output = processes.start("fedrs", "evaluate", "station", "archive", "--device", "cpu").succeeds()
    assert {
        "Accuracy 87.5% on 8 images of archive",
        "95% interval of the accuracy: 52.9% to 97.8%",
        "Desert no images untested",
        "Forest 8 87.5% 100.0% 93.3%",
        "1 image of Forest taken for Sea",
        "Not scored: 6 images of Ocean, a class that the model does not know",
        "Not scored: 1 unreadable",
        "archive/FOR_EST/broken.png: it is not an image of a known kind",
        "Not scored: 1 skipped",
        "archive/FOR_EST/scene.hdf: its name does not end as an image's does",
    } <= {" ".join(line.split()) for line in output.splitlines()}


def test_a_table_and_a_dataset_give_what_the_folders_give(run, test_set, tmp_path):
    files = sorted((test_set / "test").glob("*/*.png"))
    (tmp_path / "labels.csv").write_text("path;label\n" + "".join(f"{file};{file.parent.name}\n" for file in files))
    shutil.copytree(test_set / "test", tmp_path / "dataset" / "val_imbalanced")
    shutil.copytree(test_set / "train", tmp_path / "dataset" / "val_balanced")
    for data in ("labels.csv", "dataset"):
        assert evaluated(run, tmp_path / data)["confusion"] == evaluated(run, test_set)["confusion"]


def test_a_model_of_release_1_is_scored():
    report = evaluated(RELEASE_1 / "finished", RELEASE_1 / "halfway" / "scenes")
    assert [(score["name"], score["images"]) for score in report["classes"]] == [(name, 5) for name in CLASSES]


def test_what_leaves_nothing_to_score_is_refused(run, processes, scenes, tmp_path):
    write_folder(tmp_path / "others", 1, ["Highway", "River"])
    (tmp_path / "broken" / "Sea").mkdir(parents=True)
    (tmp_path / "broken" / "Sea" / "0.png").touch()
    for model, data, phrase in [
        (run, "others", "knows none of the classes"),
        (run, "broken", "0.png: it is not an image"),
        (run, "missing", "No such folder"),
        ("others", scenes, "no model at"),
    ]:
        processes.start("fedrs", "evaluate", model, data).rejects(phrase)
