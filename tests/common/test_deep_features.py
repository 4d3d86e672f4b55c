import pytest
import torch
from transformers import Dinov2Model

from fedrs_common.training import initial_model
from tests.support.processes import small_config


@pytest.mark.parametrize(("features", "depths"), [("cls+mean", [3]), ("cls+middle", [1]), ("deep", [1, 1, 2])])
def test_the_features_are_the_last_class_token_and_the_mean_tokens_of_some_blocks(tiny_dinov2, features, depths):
    settings = ("model.name=dinov2-small", f"model.weights={tiny_dinov2}", "model.pretrained=true", "model.frozen=true")
    ours = initial_model.build(small_config("sample", *settings, "data.image_size=70", f"model.features={features}"))
    theirs, pixels = Dinov2Model.from_pretrained(tiny_dinov2), torch.randn(2, 3, 70, 70)
    with torch.no_grad():
        blocks = [theirs.layernorm(each) for each in theirs(pixels, output_hidden_states=True).hidden_states]
        right = torch.cat([blocks[-1][:, 0], *(blocks[depth][:, 1:].mean(dim=1) for depth in depths)], dim=1)
        torch.testing.assert_close(ours.frozen.eval()(pixels), right, atol=1e-4, rtol=0)
