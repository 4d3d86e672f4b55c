"""The best model is kept beside the last, and a run that ends far under it, or near chance, says so."""

import json

import numpy as np
import pytest

import fedrs
from fedrs.predict import evaluation
from fedrs_common import tasks
from fedrs_common.algorithms.fedavg import FedAvg
from fedrs_common.tasks.intervals import Interval
from fedrs_server.reports import diagnosis
from fedrs_server.store.progress import Best
from tests.support import made_up
from tests.support.processes import small_config

TRAINED = {"optimizer": "adam", "lr": 0.003, "epochs": 3, "batch_size": 8}
GOOD_ROUNDS = 4


class Collapses(FedAvg):
    """After some good rounds, it undoes every weight."""

    def contribute(self, state, memory, site):
        summand = super().contribute(state, memory, site)
        if site.round > GOOD_ROUNDS:
            summand.changes["delta"] = state.weights * -site.size
        return summand


def run(scenes, out, rounds, **sections):
    config = {
        "data": {"path": str(scenes), "image_size": 32},
        "model": {"name": "cnn"},
        "stations": {"count": 2, "partition": "iid"},
        "training": {**TRAINED, "rounds": rounds},
    }
    return fedrs.simulate(config | sections, out, algorithm=Collapses())


def test_the_best_model_outlives_a_resume_and_predicts_and_the_fall_is_told(scenes, tmp_path, caplog):
    out = tmp_path / "run"
    run(scenes, out, GOOD_ROUNDS)
    result = run(scenes, out, GOOD_ROUNDS + 3)
    best, top = result.summary["best"], max(record["accuracy"] for record in result.rounds)
    assert (best["accuracy"], best["model"]) == (top, "best-model.safetensors")
    assert top > result.accuracy + 0.3
    report = evaluation.evaluate(fedrs.load_model(out / best["model"]), out / best["model"], scenes)
    assert (report["accuracy"], report["test_set_id"]) == (top, best["test_set_id"])
    assert len(list((out / "state").glob("best-*"))) == 1
    warning = result.summary["warnings"][0]
    assert f"is near chance, which is {result.accuracy:.1%}, and far under its best, which was {top:.1%}" in warning
    assert "Lower training.lr" in warning
    assert caplog.messages[-1] == warning
    page = (out / "report.html").read_text()
    assert page.index("far under its best") < page.index('id="tiles"') < page.index("so this flatters it")
    assert result.interval == tuple(result.summary["interval"])
    assert f'id="interval">{result.interval}' in page


def test_a_run_whose_last_model_is_its_best_has_one_model_and_no_warning(scenes, tmp_path):
    summary = run(scenes, tmp_path / "run", 1, training={**TRAINED, "rounds": 1, "epochs": 10}).summary
    assert (summary["best"]["model"], summary["warnings"]) == ("model.safetensors", [])
    assert not (tmp_path / "run" / "best-model.safetensors").exists()


def test_no_earlier_edition_is_kept_as_it_would_show_a_withdrawn_stations_statistics(scenes, tmp_path):
    solved = ("model.frozen=true", "training.algorithm=fed3r", "training.rounds=3", "stations.per_round=1")
    result = fedrs.simulate(json.loads(small_config(scenes, *solved).model_dump_json(exclude_unset=True)), tmp_path)
    assert len(result.rounds) == 3
    assert not list(tmp_path.rglob("best-*"))


def test_a_lucky_score_of_a_few_other_images_does_not_displace_the_best():
    best = Best(round=1, figure=0.8, interval=Interval(0.78, 0.82), test_set_id="all")
    assert not best.yields_to(Best(round=2, figure=0.9, interval=Interval(0.6, 0.98), test_set_id="few"))
    assert best.yields_to(Best(round=2, figure=0.95, interval=Interval(0.85, 0.98), test_set_id="few"))


def diagnosed(task, said, labels, *settings, best=None):
    config = made_up.view(3, 1, *settings).config
    task.count(counts := task.no_counts(), np.eye(len(task.classes))[said], labels)
    metrics = task.metrics(counts)
    summary = {"outcome": "finished", "rounds": 1, "evaluated_round": 1, "train_images": 500, "best": best}
    return diagnosis.of(config, {**summary, "classes": task.classes, "accuracy": metrics.accuracy, **metrics.details})


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["model.name=cnn"], "random weights"),
        (["model.name=resnet18", "model.pretrained=true"], "training has not got going"),
        (["model.name=dinov2-small", "model.frozen=true", "training.algorithm=fed3r"], "fedrs inspect"),
    ],
)
def test_a_model_that_always_names_the_commonest_class_is_near_chance_at_any_accuracy(settings, cause):
    labels = np.array([0] * 95 + [1] * 5)
    (warning,) = diagnosed(tasks.create("ab"), np.zeros(100, int), labels, *settings)
    assert "accuracy of 95.0% is near chance" in warning
    assert cause in warning
    assert diagnosed(tasks.create("ab"), np.array([0] * 93 + [1] * 7), labels, *settings) == []


def test_a_fall_that_a_small_test_set_cannot_show_is_not_called_far():
    labels, said = np.arange(10) % 2, np.array([0, 1] * 4 + [1, 0])
    best = {"round": 1, "accuracy": 1.0, "interval": [0.72, 1.0], "test_set_id": "other"}
    assert diagnosed(tasks.create("ab"), said, labels, best=best) == []
