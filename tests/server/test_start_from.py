"""`model.start_from`: a run goes on from an earlier model's backbone and head."""

import json
import logging
import shutil
from pathlib import Path

import pytest
import torch

import fedrs
from fedrs.simulation import simulator
from fedrs_common.errors import InputError
from fedrs_common.models import hub
from fedrs_server.reports.summary import write_model
from fedrs_server.run.setup import prepare
from fedrs_server.store.run_folder import RunFolder
from tests.support.processes import small_config

RELEASE_1 = Path(__file__).parents[1] / "releases" / "1"
SCALING = ("data.mean=[0.3, 0.4, 0.5]", "data.std=[0.1, 0.2, 0.3]")
THREE = "data.classes=['Desert', 'Forest', 'Sea']"


@pytest.fixture(scope="module")
def earlier(tmp_path_factory, scenes):
    folder = tmp_path_factory.mktemp("earlier")
    simulator.run(small_config(scenes, *SCALING), folder)
    return folder


@pytest.fixture
def round_0(tmp_path):
    """Set a run up in a folder, write its model before any round, and return its plan."""

    def prepared(name, *settings):
        folder = RunFolder(tmp_path / name)
        with folder.claimed(small_config(None, THREE, *settings)) as run:
            setup, checkpoint = prepare(run, folder, torch.device("cpu"))
            write_model(setup, checkpoint)
        return setup.plan

    return prepared


def logits(run):
    model = fedrs.load_model(run)
    images = torch.rand(4, 3, model.image_size, model.image_size, generator=torch.Generator().manual_seed(0))
    return dict(zip(model.classes, model(images).detach().T, strict=True))


def masked(weights=None):
    return ("model.name=mae", f"model.weights={weights or ''}", "data.image_size=64", "patches.mask_ratio=0.5")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cnn", "frozen cnn", "resnet18", "mae"])
def test_round_0_predicts_as_the_earlier_model_with_classes_reordered_added_and_dropped(
    round_0, scenes, tiny_mae, tmp_path, caplog, kind
):
    before, after = {
        "cnn": (SCALING, ["seed=1"]),
        "frozen cnn": (["model.head=mlp"], ["model.head=mlp", "model.frozen=true", "seed=1"]),
        "resnet18": (["model.name=resnet18", "stations.per_round=1"], ["model.name=resnet18"]),
        "mae": (masked(tiny_mae), masked()),
    }[kind]
    simulator.run(small_config(scenes, *before, "training.rounds=1"), tmp_path / "old")
    classes = ("data.classes=['Water', 'Highway', 'desert']", "data.aliases.sea=Water")
    round_0("new", *after, *classes, f"model.start_from={tmp_path}/old")
    old, new = logits(tmp_path / "old"), logits(tmp_path / "new")
    torch.testing.assert_close(new["Water"], old["Sea"])
    torch.testing.assert_close(new["desert"], old["Desert"])
    assert not any(torch.allclose(new["Highway"], scores) for scores in old.values())
    assert "kept: Water (was Sea), desert (was Desert). Added, with untrained rows in the head: Highway." in caplog.text
    assert "Dropped: Forest." in caplog.text
    assert "random features" not in caplog.text


def test_merged_classes_keep_the_row_of_their_own_name(round_0, earlier, tmp_path, caplog):
    round_0("new", "data.classes=['Sea', 'Forest']", "data.aliases.Desert=Sea", f"model.start_from={earlier}")
    torch.testing.assert_close(logits(tmp_path / "new")["Sea"], logits(earlier)["Sea"])
    assert "Dropped: Desert." in caplog.text


def test_a_model_of_release_1_can_be_continued(round_0, tmp_path):
    file = RELEASE_1 / "finished" / "model.safetensors"
    round_0("new", f"data.image_size={fedrs.load_model(file).image_size}", f"model.start_from={file}")
    torch.testing.assert_close(logits(tmp_path / "new"), logits(file))


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        (["model.name=resnet18"], "Set model.name = 'cnn'."),
        (["model.head=mlp", "data.image_size=48"], "Set model.head = 'linear', data.image_size = 32."),
        (["data.band_count=4"], "Set data.band_count = 3"),
        (["data.mean=[0.5, 0.5, 0.5]", SCALING[1]], "Set data.mean = [0.3, 0.4, 0.5]."),
        (["model.weights=/some/weights"], "Remove model.weights"),
        (["model.frozen=true", "training.algorithm=fed3r"], "carry over only the backbone"),
        (["model.start_from=/no/such/run"], "there is no model at /no/such/run"),
    ],
)
def test_what_cannot_be_continued_is_refused_with_the_cure(round_0, earlier, settings, cure):
    with pytest.raises(InputError) as refusal:
        round_0("new", f"model.start_from={earlier}", *settings)
    assert cure in str(refusal.value)


def test_other_weights_are_sent_to_the_key_for_them(round_0, tiny_mae):
    with pytest.raises(InputError, match=r"Name it in model\.weights"):
        round_0("new", f"model.start_from={tiny_mae}")


def test_init_refuses_before_it_makes_anything(processes, earlier, scenes, tmp_path):
    init = processes.start("fedrs", "init", "home", "--data", scenes, "--set", f"model.start_from={earlier}")
    init.rejects("Set data.image_size = 32")
    assert not (tmp_path / "home").exists()


def test_images_that_are_read_otherwise_are_warned_of(round_0, earlier, caplog):
    plan = round_0("new", f"model.start_from={earlier}", "data.scale=10000")
    assert "data.scale was unset and is [0.0, 10000.0]" in caplog.text
    assert plan.blueprint.pixel_max == 65535


@pytest.mark.slow
@pytest.mark.parametrize("frozen", ["true", "false"])
def test_a_run_resumes_without_the_earlier_model(earlier, scenes, tmp_path, caplog, frozen):
    file = Path(shutil.copy(earlier / "model.safetensors", tmp_path / "copy.safetensors"))

    def run(out, rounds):
        settings = (f"model.start_from={file}", f"model.frozen={frozen}", f"training.rounds={rounds}")
        return simulator.run(small_config(scenes, *settings), tmp_path / out)["weights_sha256"]

    caplog.set_level(logging.INFO)
    whole = run("whole", 3)
    run("parts", 1)
    shutil.copy(tmp_path / "whole" / "model.safetensors", file)
    run("parts", 2)
    file.unlink()
    assert run("parts", 3) == whole
    assert caplog.text.count("Starting from") == 2


def test_stations_are_told_no_path(round_0, earlier):
    plan = round_0("new", f"model.start_from={earlier}", "model.frozen=true")
    assert str(earlier) not in plan.to_json()


def test_a_backbone_from_the_hub_keeps_its_name_from_run_to_run(round_0, tiny_mae, tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "weights_file", lambda name: tiny_mae / hub.WEIGHTS)
    plans = [round_0("first", *masked("agency/tiny-mae"))]
    monkeypatch.setattr(hub, "weights_file", lambda name: pytest.fail(f"{name} is downloaded"))
    for before, name in (("first", "second"), ("second", "third")):
        plans.append(round_0(name, *masked(), f"model.start_from={tmp_path / before}"))
    assert {(plan.config.model.weights, plan.backbone_sha256) for plan in plans} == {
        ("agency/tiny-mae", plans[0].backbone_sha256)
    }


def test_a_frozen_backbone_that_a_station_holds_is_not_sent_again(federation, earlier):
    fed = federation(f"model.start_from={earlier}", "model.frozen=true", "stations.count=2", "training.rounds=1")
    fed.run_to_the_end()
    assert (fed.run.path / "ledger.csv").read_text().count("backbone") == 2
    fed.edit(str(earlier), str(fed.run.path.rename(fed.home / "before")))
    fed.run_to_the_end()
    assert "backbone" not in (fed.run.path / "ledger.csv").read_text()


def test_weights_alone_still_work_and_name_start_from(processes, earlier, scenes, tmp_path):
    settings = ("data.image_size=32", "stations.count=2", "training.rounds=1", f"model.weights={earlier}")
    options = ["--data", scenes, *(f"--set={setting}" for setting in settings)]
    for command in (["init", "home"], ["simulate", "--out", "out"]):
        assert processes.start("fedrs", *command, *options).succeeds().count("model.start_from") == 1
    assert json.loads((tmp_path / "out" / "summary.json").read_text())["rounds"] == 1
