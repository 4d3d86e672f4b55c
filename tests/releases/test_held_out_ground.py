"""Runs of release 2 have no record of what they trained on, and keep the split that they had."""

import json

import pytest
from shapely import box

import fedrs
from fedrs.predict import evaluation
from tests.support.labels import write_scene, write_vectors


@pytest.mark.parametrize("kind", ["images", "classify", "segment"])
def test_a_run_is_evaluated_and_resumed_on_what_it_held_out(release, scenes, tmp_path, kind):
    labels = write_vectors(tmp_path / "l.gpkg", [("forest", box(0, 0, 120, 240)), ("water", box(120, 0, 240, 240))])
    path, labels = (scenes, None) if kind == "images" else (write_scene(tmp_path / "a.tif", 240, 240), labels)
    data = {"path": str(path), "image_size": 16} | ({"task": kind, "labels": str(labels)} if labels else {})
    training = {"algorithm": "fedavg", "rounds": 1, "epochs": 1}
    config = {"data": data, "stations": {"count": 1}, "model": {"name": "cnn"}, "training": training}
    release(2, "-c", f"import fedrs; fedrs.simulate({config!r}, 'run', threads=1)", cwd=tmp_path).ends()
    run = tmp_path / "run"
    then = json.loads((run / "summary.json").read_text())
    report = evaluation.evaluate(fedrs.load_model(run), run, path, labels)
    assert (report["confusion"], report["images"]) == (then["confusion"], then["test_images"])
    now = fedrs.simulate(config | {"training": training | {"rounds": 2}}, run).summary
    assert (now["partition"], now["test_images"]) == (then["partition"], then["test_images"])
    assert list(map(sum, now["confusion"])) == list(map(sum, then["confusion"]))
