"""FedPer and FedBN: each station trains, scores and keeps a model of its own."""

import json
import re

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

import fedrs
from fedrs.simulation import simulator
from fedrs.simulation.local_stations import LocalStations
from fedrs_common import tensor_file
from fedrs_common.dataset.resolve import deployable
from fedrs_common.tensors import sha256
from fedrs_common.training import model_file
from tests.support import images
from tests.support.own_code import normed
from tests.support.processes import small_config

NORMED = "tests.support.own_code:normed"
PERSONAL = {"fedper": "head.", "fedbn": "backbone.1."}
PATCHY = ("stations.count=4", "stations.per_round=3", "stations.partition=dirichlet", "training.rounds=3")


def tensors(file):
    return tensor_file.read(file, model_file.FORMAT)[0]


@pytest.mark.parametrize(
    ("name", "setting"), [("fedper", "privacy.secure_aggregation=true"), ("fedbn", "stations.drop=1")]
)
def test_real_stations_end_with_the_simulators_models(processes, scenes, tmp_path, name, setting):
    settings = (*PATCHY, setting, f"training.algorithm={name}", f"model.name={NORMED}", "training.lr_schedule=cosine")
    simulated = simulator.run(small_config(scenes, *settings), tmp_path / "simulated")
    output = processes.start("fedrs", "run", "--config", "simulated/config.toml", "--out", "real").succeeds()
    real = json.loads((tmp_path / "real" / "summary.json").read_text())
    for key in ("weights_sha256", "accuracy", "station_accuracy", "worst_station", "left_out", "personal"):
        assert real.get(key) == simulated.get(key)
    assert ("the worst" in output) == ("worst_station" in real) == (name == "fedbn")  # Masks hide it.

    shared, models = tensors(tmp_path / "real" / "model.safetensors"), set()
    for station in sorted({0, 1, 2, 3} - set(map(int, real["left_out"]))):
        state = tmp_path / "real" / "state" / "stations" / str(station)
        own = tensors(state / "model.safetensors")
        differing = {key for key in own if not np.array_equal(own[key], shared[key])}
        assert differing == {key for key in own if key.startswith(PERSONAL[name])}
        for model in (fedrs.load_model(tmp_path / run, station=station) for run in ("simulated", "real")):
            assert sha256({key: value.numpy() for key, value in model.network.state_dict().items()}) == sha256(own)
        if accuracy := real.get("station_accuracy", {}).get(str(station)):
            assert f'id="together">{accuracy:.1%}' in (state / "report.html").read_text()
        models.add(sha256(own))
    assert len(models) >= 3
    with pytest.raises(fedrs.InputError, match="--station ID"):
        fedrs.load_model(tmp_path / "real")


def opposed(station, count=40):
    """Each station sees a class as brighter than the other, but they differ on which, and in their sensors' range."""
    labels = torch.arange(count) % 2
    noise = torch.rand(count, 3, 16, 16, generator=torch.Generator().manual_seed(station))
    return 0.05 * noise + 0.1 * labels.view(-1, 1, 1, 1), labels


def sensors():
    return [TensorDataset(x + 0.4 * station, y) for station, (x, y) in enumerate(map(opposed, range(3)))]


def habits():
    return [TensorDataset(x * 5, (y + station) % 2) for station, (x, y) in enumerate(map(opposed, range(2)))]


def simulate(name, datasets, out=None, rounds=4, test=None, **config):
    training = {"algorithm": name, "rounds": rounds, "batch_size": 8, "lr": 0.02}
    return fedrs.simulate({"training": training, **config}, out, model=normed, stations=datasets, test=test)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "stations"), [("fedper", habits), ("fedbn", sensors)])
def test_each_station_does_better_than_with_one_model_and_uploads_nothing_personal(monkeypatch, name, stations):
    shared, uploaded, answer = simulate("fedavg", stations()), set(), LocalStations.answer

    def overheard(*arguments):
        spool, size = answer(*arguments)
        uploaded.update(piece.name for chunk in spool.read() for piece in chunk.slices)
        return spool, size

    monkeypatch.setattr(LocalStations, "answer", overheard)
    own = simulate(name, stations())
    assert own.summary["worst_station_accuracy"] == 1 > 0.7 > shared.summary["worst_station_accuracy"]
    each = shared.summary["station_accuracy"]
    assert shared.rounds[-1]["mean_station_accuracy"] == pytest.approx(np.mean(list(each.values())))
    assert each[str(shared.rounds[-1]["worst_station"])] == min(each.values())

    every = {key for key in own.model_of(0).network.state_dict() if "num_batches" not in key}
    sent = {key.rpartition("/")[2] for key in uploaded if not key.startswith(("metric/", "count/"))}
    assert sent == {key for key in every if not key.startswith(PERSONAL[name])}
    for station, dataset in enumerate(stations()):
        assert torch.equal(own.model_of(station)(dataset.tensors[0]).argmax(1), dataset.tensors[1])


@pytest.mark.slow
def test_personal_tensors_outlast_a_restart_and_a_station_never_counted_has_none(tmp_path):
    config = {"stations": {"per_round": 2}, "compression": {"codec": "topk"}, "aggregation": {"rule": "screened"}}
    config["test"] = sensors()[1]
    early = simulate("fedbn", sensors(), tmp_path, rounds=1, **config)
    assert list(map(int, early.summary["station_accuracy"])) == early.rounds[0]["aggregated"]
    assert np.sum(early.summary["confusion"]) == 40
    with pytest.raises(fedrs.InputError, match="was counted, so it has no model"):
        early.model_of(int(*early.summary["left_out"]))
    resumed, whole = (simulate("fedbn", sensors(), out, **config) for out in (tmp_path, None))
    for station in range(3):
        torch.testing.assert_close(*(run.model_of(station).state_dict() for run in (resumed, whole)), rtol=0, atol=0)


@pytest.mark.slow
def test_each_image_of_a_fedrs_test_set_is_scored_once_by_a_station_of_its_source(tmp_path):
    """Each source calls a scene by the other's name, so only its own stations can be right."""
    for station, source in enumerate(["EuroSAT", "UCM", "UCM"]):
        for folder in (tmp_path / "NIID-1" / str(station), tmp_path / "val_imbalanced"):
            scenes = images.write_even_folder(tmp_path / "scenes" / folder.name / str(station), 6, images.CLASSES[:2])
            for file in scenes.glob("*/*"):
                label = folder / "ab"[(file.parent.name == images.CLASSES[0]) == (source == "UCM")]
                label.mkdir(parents=True, exist_ok=True)
                file.rename(label / f"{source}_{station}_{file.name}")
    training = {"algorithm": "fedper", "rounds": 3, "batch_size": 4, "lr": 0.05}
    summary = fedrs.simulate({"data": {"path": tmp_path, "image_size": 16}, "training": training}, model=normed).summary
    assert list(summary["test_sets"]["T_I"]["by_source"].values()) == [1, 1]
    assert np.sum(summary["confusion"]) == summary["test_images"] == 36
    assert summary["station_accuracy"] == {"0": 1, "1": 1, "2": 1}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["model.frozen=true"], "fedper shares only the backbone"),
        (["stations.schedule=buffered"], "cannot honour fedper"),
        (["privacy.clip=1.0"], "does not cover fedper"),
        (["data.test_path=elsewhere"], "the coordinator has no whole model"),
    ],
)
def test_what_cannot_be_honoured_is_refused(settings, message):
    with pytest.raises(fedrs.InputError, match=re.escape(message)):
        deployable(small_config("sample", "training.algorithm=fedper", *settings))


@pytest.mark.parametrize(("name", "message"), [("fedbn", "this model trains none"), ("fedper", "the baseline local")])
def test_a_model_needs_a_personal_part_and_a_shared_one(name, message):
    with pytest.raises(fedrs.InputError, match=message):
        fedrs.simulate(algorithm=name, model=nn.Flatten(), stations=sensors())
