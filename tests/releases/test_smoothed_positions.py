"""Release 2 smoothed MAE's position embeddings as it resized them, and what it began keeps that."""

import numpy as np
import torch

import fedrs
from tests.support.replay import head_of


def test_a_model_predicts_as_it_did_and_its_run_goes_on_with_the_same_features(release, tmp_path, tiny_mae):
    def config(rounds):
        return {
            "data": {"path": "sample", "image_size": 32, "limit_per_class": 6},
            "model": {"name": "mae", "weights": str(tiny_mae), "head": "linear"},
            "stations": {"count": 2},
            "training": {"algorithm": "fedavg", "rounds": rounds, "epochs": 1, "lr": 0.1},
        }

    script = f"""
import fedrs, numpy, torch
fedrs.simulate({config(1)!r}, "begun", threads=1)
fedrs.simulate({config(2)!r}, "whole", threads=1)
numpy.save("scores.npy", fedrs.load_model("whole")(torch.from_numpy(numpy.load("pixels.npy"))).detach())
"""
    pixels = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    np.save(tmp_path / "pixels.npy", pixels)
    release(2, "-c", script, cwd=tmp_path).ends()
    scores = fedrs.load_model(tmp_path / "whole")(pixels).detach()
    np.testing.assert_allclose(scores, np.load(tmp_path / "scores.npy"), atol=1e-6)

    for run in ("begun", "new"):
        fedrs.simulate(config(2), tmp_path / run, threads=1)
    whole, resumed, new = (head_of(tmp_path / run / "model.safetensors") for run in ("whole", "begun", "new"))
    np.testing.assert_allclose(resumed, whole, atol=1e-6)
    assert abs(new - whole).max() > 1e-5
    np.testing.assert_allclose(fedrs.load_model(tmp_path / "begun")(pixels).detach(), scores, atol=1e-5)
