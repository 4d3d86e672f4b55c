"""A solved head's temperature, from the scores of a run to all that uses its model."""

import numpy as np
import onnxruntime
import pytest
import torch

import fedrs
from fedrs.predict import evaluation, export
from fedrs.simulation import simulator
from fedrs_common import tensor_file
from fedrs_common.training import model_file
from tests.support.images import write_folder
from tests.support.processes import small_config

SOLVED = ("training.algorithm=fed3r", "model.frozen=true")


@pytest.fixture(scope="module")
def run(tmp_path_factory, scenes):
    folder, test_set = tmp_path_factory.mktemp("run"), write_folder(tmp_path_factory.mktemp("test"), 7, first=300)
    return folder, test_set, simulator.run(small_config(scenes, *SOLVED, f"data.test_path={test_set}"), folder)


def test_the_loaded_model_has_the_error_that_the_summary_gives(run):
    folder, test_set, summary = run
    report = evaluation.evaluate(fedrs.load_model(folder), folder, test_set)
    assert summary["temperature"] != 1
    assert report["calibration_error"] == pytest.approx(summary["calibration_error"], abs=1e-3)
    assert report["balanced_accuracy"] == summary["balanced_accuracy"]
    assert f'id="balanced">{summary["balanced_accuracy"]:.1%}' in (folder / "report.html").read_text()


@pytest.mark.slow
def test_onnx_gives_the_stored_heads_scores_over_the_temperature(run, tmp_path):
    folder, _, summary = run
    model, stored = fedrs.load_model(folder), tensor_file.read(folder / "model.safetensors", model_file.FORMAT)[0]
    images = torch.rand(2, 3, model.image_size, model.image_size, generator=torch.Generator().manual_seed(0))
    features = model.network.embed((images - model.mean) / model.std).detach().numpy()
    export.write_onnx(model, tmp_path / "model.onnx")
    (logits,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": images.numpy()})
    expected = (features @ stored["head.weight"].T + stored["head.bias"]) / summary["temperature"]
    assert np.abs(logits - expected).max() < 1e-3 * np.abs(expected).max()


def test_stations_give_one_temperature_plain_and_under_masks(scenes, tmp_path):
    plain, masked = (
        simulator.run(small_config(scenes, *SOLVED, f"privacy.secure_aggregation={masks}"), tmp_path / masks)
        for masks in ("false", "true")
    )
    assert masked["temperature"] == plain["temperature"] > 0
    assert masked["calibration_error"] == pytest.approx(plain["calibration_error"], abs=1e-3)


def test_a_trained_model_is_measured_and_left_as_it_is(scenes, tmp_path):
    summary = simulator.run(small_config(scenes, "training.rounds=1", f"data.test_path={scenes}"), tmp_path)
    report = evaluation.evaluate(fedrs.load_model(tmp_path), tmp_path, scenes)
    assert summary["temperature"] is None
    assert report["calibration_error"] == pytest.approx(summary["calibration_error"], abs=1e-3)
