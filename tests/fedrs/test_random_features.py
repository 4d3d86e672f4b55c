import pytest

from fedrs_common.config.sections import Model

WARNING = "the head learns from random features"
FROZEN = ("model.frozen=true", "stations.count=2", "training.rounds=1", "data.image_size=16", "data.limit_per_class=5")


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({"name": "cnn"}, "Set model.name = 'resnet18' and model.pretrained = true"),
        ({"name": "resnet18"}, "Set model.pretrained = true"),
        ({"name": "timm:convnext_atto"}, "Set model.pretrained = true"),
        ({"name": "resnet18", "pretrained": True}, None),
        ({"name": "cnn", "weights": "mine.safetensors"}, None),
        ({"name": "cnn", "frozen": False}, None),
        ({"name": "mae"}, None),
        ({"name": "a-plug-in"}, None),
    ],
)
def test_only_a_frozen_model_that_is_known_to_be_random_is_warned_of(settings, cure):
    warning = Model.model_construct(**{"frozen": True, **settings}).warning
    assert warning is None if cure is None else cure in warning


@pytest.mark.parametrize("command", ["init", "simulate --out", "run --out"])
def test_each_command_warns_once_and_goes_on(processes, scenes, tmp_path, command):
    options = [f"--set={setting}" for setting in FROZEN]
    assert processes.start("fedrs", *command.split(), "out", "--data", scenes, *options).succeeds().count(WARNING) == 1
    if command.startswith("run"):
        assert (tmp_path / "out" / "logs" / "coordinator.log").read_text().count(WARNING) == 1
