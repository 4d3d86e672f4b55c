"""A plug-in model may leave some of its parameters out of training."""

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import fedrs
from fedrs.simulation import simulator

FROZEN = 3 * 32 * 32 * 400 + 400


def partly_frozen(blueprint):
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 400).requires_grad_(False), nn.Linear(400, 8))


@pytest.fixture
def site(tmp_path, monkeypatch):
    metadata = tmp_path / "site" / "frozen-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: frozen\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(
        "[fedrs.models]\npartly = tests.end_to_end.test_frozen_parameters:partly_frozen\n"
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    return {"PYTHONPATH": str(tmp_path / "site")}


def test_they_reach_a_station_once_and_the_model_whole(federation, site, tmp_path):
    start = partly_frozen(None).state_dict()
    save_file(start, tmp_path / "start.safetensors")
    fed = federation("model.name=partly", f"model.weights={tmp_path}/start.safetensors", "stations.count=2")
    (tmp_path / "empty.toml").touch()
    remote = ("--kit", fed.kit(1).folder, "--config", tmp_path / "empty.toml")
    programs = [
        ("fedrs-server", "start"),
        ("fedrs-data-server", "start"),
        ("fedrs-client", "--id", 0),
        ("fedrs-client", *remote),
    ]
    for process in [fed.start(*program, **site) for program in programs]:
        process.succeeds()

    summary = fed.summary()
    near, far = (traffic["up"] + traffic["down"] for traffic in summary["stations"].values())
    assert summary["frozen_parameters"] == FROZEN
    assert near < FROZEN / 10
    assert 3 * FROZEN < far < 4.2 * FROZEN
    assert torch.equal(fedrs.load_model(fed.run.path).network.backbone[1].weight, start["1.weight"])
    assert summary["weights_sha256"] == simulator.run(fed.config, tmp_path / "simulated")["weights_sha256"]
