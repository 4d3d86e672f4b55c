import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional
from transformers import Dinov2Model

from fedrs_common.dataset.resolve import assemble, resolved
from fedrs_common.errors import InputError
from fedrs_common.training import initial_model


def accurate(*assignments):
    return resolved(assemble(preset="accurate", data="sample", assignments=assignments))


def images(size):
    return torch.randn(2, 3, size, size, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def theirs(source, pixels):
    tokens = Dinov2Model.from_pretrained(source)(pixels).last_hidden_state
    return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "size", "width"), [("dinov2-small", 224, 768), ("dinov2-base", 56, 1536)])
def test_the_published_encoders_match_transformers(name, size, width):
    start = initial_model.build(accurate(f"model.name={name}", f"data.image_size={size}"))
    assert (start.width, start.blueprint.mean) == (width, (0.485, 0.456, 0.406))
    with torch.no_grad():
        ours = start.frozen(images(size))
    torch.testing.assert_close(ours, theirs(f"facebook/{name}", images(size)), rtol=0, atol=1e-3)


@pytest.mark.parametrize(("size", "seen"), [(28, 28), (70, 70), (64, 112), (128, 140)])
def test_a_size_that_is_no_multiple_of_14_is_enlarged_inside(tiny_dinov2, size, seen):
    start = initial_model.build(accurate(f"model.weights={tiny_dinov2}", f"data.image_size={size}"))
    expected = theirs(tiny_dinov2, functional.interpolate(images(size), seen, mode="bicubic"))
    torch.testing.assert_close(start.frozen(images(size)), expected, rtol=0, atol=1e-4)


def test_the_patch_tokens_of_each_block_are_those_of_transformers(tiny_dinov2):
    backbone = initial_model.build(accurate(f"model.weights={tiny_dinov2}")).frozen
    ours = backbone.forward_intermediates(images(42), [0, 2], output_fmt="NLC", intermediates_only=True)
    states = Dinov2Model.from_pretrained(tiny_dinov2)(images(42), output_hidden_states=True).hidden_states
    torch.testing.assert_close(ours, [states[1][:, 1:], states[3][:, 1:]], rtol=0, atol=1e-4)


def test_weights_of_another_kind_are_refused(tiny_dinov2, tiny_mae, tmp_path):
    with pytest.raises(InputError, match="patch_size is 16, and the model's is 14"):
        initial_model.build(accurate(f"model.weights={tiny_mae}"))
    with pytest.raises(InputError, match="patch_size is 14, and the model's is 16"):
        initial_model.build(accurate("model.name=mae", f"model.weights={tiny_dinov2}"))
    tensors = load_file(tiny_dinov2 / "model.safetensors") | {"embeddings.register_tokens": torch.ones(1, 4, 32)}
    save_file(tensors, tmp_path / "w.safetensors")
    with pytest.raises(InputError, match="register tokens"):
        initial_model.build(accurate(f"model.weights={tmp_path}/w.safetensors"))
