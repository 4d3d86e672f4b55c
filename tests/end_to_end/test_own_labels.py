"""A station with a scene and points over it, and the coordinator with class folders to score on."""

import json
import shutil

import numpy as np
from shapely import Point

from fedrs_common.imagery import samples
from tests.support.images import CLASSES, write_raster
from tests.support.labels import write_vectors
from tests.support.processes import PLAIN


def test_a_station_cuts_its_scene_by_the_labels_that_it_is_given(federation, scenes, tmp_path):
    mosaic = np.vstack([np.hstack([samples.scene(name, 40 + n, 32) for n in range(16)]) for name in CLASSES])
    scene = write_raster(tmp_path / "scene.tif", mosaic.transpose(2, 0, 1))
    points = [(name, Point(32 * n + 16, 32 * row + 16)) for row, name in enumerate(CLASSES) for n in range(16)]
    labels = write_vectors(tmp_path / "survey.geojson", points, "EPSG:4326")
    settings = [f"data.classes={CLASSES}", "data.chip_size=32", f"data.test_path={scenes}", "stations.count=1"]
    training = ["training.optimizer=adam", "training.lr=0.002", "training.rounds=4", "training.epochs=4"]
    fed = federation(*PLAIN, *settings, *training, data=None)
    for process in [fed.coordinator(), fed.station(0, "--data", scene, "--labels", labels)]:
        process.succeeds()
    assert fed.summary()["train_images"] == 48
    assert fed.summary()["accuracy"] > 0.9


def test_a_station_scores_its_model_and_the_next_runs_only_on_what_it_never_trained_on(
    federation, processes, scenes, tmp_path
):
    def finished(name, *settings):
        alone = (f"data.classes={CLASSES}", "stations.count=1", "training.rounds=1")
        fed = federation(*PLAIN, *alone, *settings, data=None)
        station = fed.station(0, "--data", scenes, "--state", tmp_path / "state")
        for process in [fed.coordinator("--run", tmp_path / name), station]:
            process.succeeds()
        summary = json.loads((tmp_path / name / "summary.json").read_text())
        report = json.loads(processes.start("fedrs", "evaluate", tmp_path / "state", scenes, "--json").succeeds())
        assert (report["confusion"], report["trained_on"]) == (summary["confusion"], summary["train_images"])
        shutil.rmtree(fed.home)
        return [sum(row) for row in summary["confusion"]]

    assert finished("first") == finished("second", "seed=1", f"model.start_from={tmp_path / 'first'}") == [4, 4, 4]
    assert finished("afresh", "seed=1") != [4, 4, 4]
