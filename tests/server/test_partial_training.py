"""`model.lora_rank` and `model.trained_blocks`: only what trains travels."""

import numpy as np
import onnxruntime
import pytest
import torch

import fedrs
from fedrs.predict import export
from fedrs.simulation import simulator
from fedrs_common.errors import InputError
from fedrs_common.models import hub, lora, network, weights
from fedrs_common.training import initial_model, model_file
from fedrs_server.run.setup import prepare
from fedrs_server.store.run_folder import RunFolder
from tests.support.processes import small_config

DINOV2 = ("model.name=dinov2-small", "model.features=cls+mean", "data.image_size=28")
CLOSED_FORM = ("model.frozen=true", "training.algorithm=fed3r", "training.rounds=1")
LEARNS = ("training.optimizer=adam", "training.lr=0.01", "training.rounds=1")
IMAGES = torch.rand(3, 3, 28, 28, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def solved(tmp_path_factory, scenes, tiny_dinov2):
    folder = tmp_path_factory.mktemp("solved")
    simulator.run(small_config(scenes, *DINOV2, f"model.weights={tiny_dinov2}", *CLOSED_FORM), folder)
    return folder


@pytest.fixture(scope="module")
def adapted(tmp_path_factory, scenes, tiny_dinov2):
    """From an untrained head, since the solved one leaves the adapters nothing to learn of these scenes."""
    folder = tmp_path_factory.mktemp("adapted")
    simulator.run(small_config(scenes, *DINOV2, f"model.weights={tiny_dinov2}", "model.lora_rank=2", *LEARNS), folder)
    return folder


def trained_names(*settings):
    model = initial_model.build(small_config("sample", *settings)).network
    return {name.removeprefix("backbone.") for name in network.split_state(model)[0]} - {"head.weight", "head.bias"}


def test_adapters_train_in_every_block_or_in_the_last(tiny_dinov2):
    def adapters(*blocks):
        return {f"blocks.{n}.attn.{a}.lora_{b}" for n in blocks for a in ("qkv", "proj") for b in ("down", "up")}

    common = (*DINOV2, f"model.weights={tiny_dinov2}", "model.lora_rank=2")
    assert trained_names(*common) == trained_names(*common, "model.frozen=true") == adapters(0, 1, 2)
    assert trained_names(*common, "model.trained_blocks=1") == adapters(2)


@pytest.mark.parametrize(
    ("name", "parts"),
    [("vit-tiny", ("blocks.10.", "blocks.11.", "norm.")), ("resnet18", ("layer4.0.", "layer4.1."))],
)
def test_the_last_blocks_train_with_what_follows_them(name, parts):
    whole = trained_names(f"model.name={name}")
    assert trained_names(f"model.name={name}", "model.trained_blocks=2") == {n for n in whole if n.startswith(parts)}


@pytest.mark.slow
def test_rank_8_on_dinov2_small_is_under_two_percent_of_it():
    model = initial_model.build(small_config("sample", *DINOV2, "model.lora_rank=8")).network
    trained = sum(array.size for array in network.split_state(model)[0].values())
    assert trained == 12 * 8 * (384 + 3 * 384 + 384 + 384) + 8 * (768 + 1)
    assert trained < 0.02 * sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.slow
def test_training_moves_the_adapters_and_nothing_else_of_the_backbone(solved, adapted):
    before, after = (model_file.read(run / "model.safetensors").tensors for run in (solved, adapted))
    assert all(np.array_equal(before[name], after[name]) for name in before if name.startswith("backbone."))
    assert all(after[name].any() for name in filter(lora.is_adapter, after))
    assert len(after) == len(before) + 3 * 4


@pytest.mark.parametrize("earlier", ["solved", "adapted"])
@pytest.mark.parametrize(
    "setting", ["model.lora_rank=2", "model.lora_rank=4", "model.trained_blocks=1", "model.frozen=false"]
)
def test_a_run_begins_as_the_earlier_model_whatever_each_trains(request, scenes, earlier, setting):
    folder = request.getfixturevalue(earlier)
    start = initial_model.build(small_config(scenes, *DINOV2, f"model.start_from={folder}", setting))
    model = fedrs.load_model(folder)
    torch.testing.assert_close(start.network((IMAGES - model.mean) / model.std), model(IMAGES), rtol=1e-3, atol=1e-3)


def test_an_adapted_model_as_weights_brings_what_its_adapters_learnt(adapted, solved, scenes):
    start = initial_model.build(small_config(scenes, *DINOV2, f"model.start_from={adapted}", "model.frozen=true"))
    network.load(start.frozen, weights.locate(str(adapted)).fitted(network.layout(start.frozen)))
    torch.testing.assert_close(start.frozen(IMAGES), fedrs.load_model(adapted).network.backbone(IMAGES))
    assert not torch.allclose(start.frozen(IMAGES), fedrs.load_model(solved).network.backbone(IMAGES), atol=1e-3)


@pytest.mark.slow
def test_onnx_runtime_agrees_on_an_adapted_model(adapted, tmp_path):
    model = fedrs.load_model(adapted)
    export.write_onnx(model, tmp_path / "model.onnx")
    (logits,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": IMAGES.numpy()})
    np.testing.assert_allclose(logits, model(IMAGES).detach(), rtol=1e-3, atol=1e-2)


@pytest.mark.slow
def test_stations_keep_the_backbone_and_the_hub_name_that_they_had(scenes, tiny_dinov2, tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "weights_file", lambda name: tiny_dinov2 / hub.WEIGHTS)

    def planned(name, *settings):
        config = small_config(scenes, *DINOV2, *settings)
        simulator.run(config, tmp_path / name)
        with (folder := RunFolder(tmp_path / name)).claimed(config) as run:
            plan = prepare(run, folder, torch.device("cpu"))[0].plan
        return plan.config.model.weights, plan.backbone_sha256

    first = planned("a", "model.weights=agency/tiny", *CLOSED_FORM)
    assert first[0] == "agency/tiny"
    assert planned("b", f"model.start_from={tmp_path}/a", "model.lora_rank=2", *LEARNS) == first
    assert planned("c", f"model.start_from={tmp_path}/b", "model.lora_rank=2", *LEARNS) == first
    assert planned("d", f"model.start_from={tmp_path}/c", "model.lora_rank=3", *LEARNS)[0] is None


@pytest.mark.parametrize(
    "settings",
    [
        ("model.lora_rank=2", "privacy.secure_aggregation=true"),
        ("model.trained_blocks=1", "compression.codec=quantized"),
    ],
)
def test_real_processes_send_only_what_trains_and_end_with_the_whole_model(federation, solved, tmp_path, settings):
    fed = federation(*DINOV2, f"model.start_from={solved}", "stations.count=3", "training.rounds=2", *settings)
    summary = fed.run_to_the_end()
    assert summary["accuracy"] == 1
    assert summary["parameters"] < summary["frozen_parameters"] / 3
    assert all(traffic["up"] < summary["frozen_parameters"] for traffic in summary["stations"].values())
    copies = [file.read_bytes() for file in fed.home.rglob("model.safetensors")]
    assert (len(copies), len(set(copies))) == (4, 1)
    assert summary["weights_sha256"] == simulator.run(fed.config, tmp_path / "simulated")["weights_sha256"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["model.name=resnet18", "model.lora_rank=2"], "is for the transformers vit-tiny"),
        (["model.name=timm:mobilenetv3_small_050", "model.lora_rank=2"], "has no attention layers"),
        (["model.name=vit-tiny", "model.lora_rank=200"], "192 wide"),
        (["model.name=resnet18", "model.trained_blocks=9"], "has 8 blocks"),
        (["model.trained_blocks=1"], "cnn has no list of blocks"),
        ([*DINOV2, *CLOSED_FORM, "model.lora_rank=2"], "fed3r trains nothing"),
        (["model.name=mae", "patches.mask_ratio=0.5", "model.lora_rank=2"], "trains on whole images"),
    ],
)
def test_what_cannot_be_trained_in_part_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        initial_model.build(small_config("sample", *settings))


def test_mae_takes_adapters_on_whole_images(scenes, tiny_mae, tmp_path):
    config = small_config(scenes, "model.name=mae", f"model.weights={tiny_mae}", "model.lora_rank=2", *LEARNS)
    assert simulator.run(config, tmp_path)["parameters"] == 2 * 2 * 6 * 32 + 3 * 33
