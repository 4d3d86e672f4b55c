import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn
from transformers import ViTModel

from fedrs_common.errors import InputError
from fedrs_common.models import network
from fedrs_common.tensors import sha256
from fedrs_common.training import initial_model
from tests.support.processes import small_config


def build(name, *assignments):
    return initial_model.build(small_config("sample", f"model.name={name}", *assignments))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "millions"),
    [
        ("resnet18", 11.2),
        ("resnet50", 23.5),
        ("vit-tiny", 5.5),
        ("vit-base", 85.8),
        ("efficientnet-b1", 6.5),
        ("efficientnet-b3", 10.7),
        ("timm:mobilenetv3_small_050", 0.6),
    ],
)
def test_each_model_has_its_published_size_and_classifies(name, millions):
    model = build(name).network
    assert round(sum(parameter.numel() for parameter in model.parameters()) / 1e6, 1) == millions
    assert model(torch.zeros(2, 3, 32, 32)).shape == (2, 8)


def test_the_seed_decides_the_initial_weights():
    hashes = [sha256(network.arrays_of(build("cnn", f"seed={seed}").network)) for seed in (0, 0, 1)]
    assert hashes[0] == hashes[1] != hashes[2]


def test_groupnorm_leaves_no_buffers():
    model = build("resnet18", "model.norm=group").network
    assert any(isinstance(module, nn.GroupNorm) for module in model.modules())
    assert network.split_state(model)[1] == {}


@pytest.mark.parametrize(
    ("name", "theirs"), [("vit-tiny", "vit_tiny_patch16_224"), ("efficientnet-b1", "efficientnet_b1")]
)
def test_weights_load_from_a_local_file_and_frozen_ones_stay_out_of_the_network(tmp_path, name, theirs):
    reference = timm.create_model(theirs).eval()
    save_file(reference.state_dict(), tmp_path / "w.safetensors")
    reference.reset_classifier(0)
    start = build(name, f"model.weights={tmp_path}/w.safetensors", "model.frozen=true", "data.image_size=224")
    image = torch.randn(1, 3, 224, 224)
    expected = reference(image)  # A mapped file aligns the weights otherwise, which can change the last bits.
    torch.testing.assert_close(start.frozen(image), expected, rtol=0, atol=1e-4 * expected.abs().max().item())
    assert list(start.network.state_dict()) == ["head.weight", "head.bias"]


@pytest.mark.slow
@pytest.mark.parametrize("size", [224, 64, 256])
def test_vit_base_from_the_hub_matches_transformers_and_brings_its_scaling(size):
    start = build("vit-base", "model.pretrained=true", "model.frozen=true", f"data.image_size={size}")
    assert start.blueprint.mean == start.blueprint.std == (0.5, 0.5, 0.5)
    image, reference = torch.randn(1, 3, size, size), ViTModel.from_pretrained("google/vit-base-patch16-224")
    with torch.no_grad():
        expected = reference(image, interpolate_pos_encoding=True).last_hidden_state[:, 0]
        np.testing.assert_allclose(start.frozen(image), expected, atol=1e-3)


def test_weights_that_do_not_fit_name_the_tensor(tmp_path):
    save_file({"conv1.weight": torch.zeros(6, 4, 5, 5)}, tmp_path / "w.safetensors")
    with pytest.raises(
        InputError, match=r"'conv1.weight' has shape \[6, 4, 5, 5\], and the model needs \[6, 3, 5, 5\]"
    ):
        build("cnn", f"model.weights={tmp_path}/w.safetensors")


def test_pickled_weights_are_not_opened(tmp_path):
    torch.save({}, tmp_path / "w.pth")
    with pytest.raises(InputError, match="not a safetensors file"):
        build("cnn", f"model.weights={tmp_path}/w.pth")


@pytest.mark.parametrize(("name", "message"), [("timm:resnet81", "Did you mean"), ("timm:hf-hub:a/b", "has no model")])
def test_an_unknown_timm_model_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        build(name)
