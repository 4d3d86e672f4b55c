import numpy as np
import pytest
import torch
from transformers import ViTMAEModel

from fedrs_common.features import encoders
from fedrs_common.features.featurizer import Featurizer
from fedrs_common.imagery import samples
from fedrs_common.imagery.patches import SceneCodec
from fedrs_common.training import initial_model
from tests.support.processes import small_config


def ours_and_theirs(source, size, ratio):
    settings = [f"model.weights={source}", f"data.image_size={size}", f"patches.mask_ratio={ratio}"]
    config = small_config("sample", "model.name=mae", "model.features=cls+mean", "patches.codec=lossless", *settings)
    start, scene_codec = initial_model.build(config), SceneCodec.of(config)
    scenes = np.stack([samples.scene(name, 0, size) for name in ("River", "Residential")])
    views = [scene_codec.unpack(scene_codec.pack(scene)) for scene in scenes]
    positions = np.stack([view.positions for view in views]) if ratio else None
    encode = encoders.encoder(start.frozen, start.blueprint, torch.device("cpu"))
    ours = encode(np.stack([view.pixels for view in views]), positions)

    # transformers gets the whole image, and keeps the patches whose noise is lowest.
    noise = torch.ones(2, (size // 16) ** 2)
    if ratio:
        noise.scatter_(1, torch.from_numpy(positions), 0.0)
    pixels = (scenes / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    reference = ViTMAEModel.from_pretrained(source, mask_ratio=float(ratio)).eval()
    with torch.no_grad():
        whole = torch.from_numpy(pixels).float().permute(0, 3, 1, 2)
        tokens = reference(whole, noise=noise, interpolate_pos_encoding=True).last_hidden_state
    return ours, torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], dim=1).numpy()


@pytest.mark.slow
@pytest.mark.parametrize(("size", "ratio"), [(224, 0.8), (64, 0), (256, 0.75)])
def test_the_published_encoder_matches_transformers_on_the_same_visible_patches(size, ratio):
    ours, theirs = ours_and_theirs("facebook/vit-mae-base", size, ratio)
    assert ours.shape == (2, 1536)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert np.abs(ours[0] - ours[1]).max() > 0.1


@pytest.mark.parametrize("ratio", [0, 0.75])
@pytest.mark.parametrize("size", [32, 64, 96])
def test_an_encoder_from_a_local_folder_matches_transformers(tiny_mae, size, ratio):
    np.testing.assert_allclose(*ours_and_theirs(tiny_mae, size, ratio), atol=1e-4)


@pytest.mark.parametrize("size", [32, 96])
def test_the_patch_tokens_that_a_map_is_drawn_from_are_those_of_transformers(tiny_mae, size):
    config = small_config("sample", "model.name=mae", f"model.weights={tiny_mae}", f"data.image_size={size}")
    pixels, in_order = torch.randn(1, 3, size, size), torch.arange((size // 16) ** 2)[None].float()
    backbone, reference = initial_model.build(config).frozen, ViTMAEModel.from_pretrained(tiny_mae, mask_ratio=0.0)
    (ours,) = backbone.forward_intermediates(pixels, 1, norm=True, output_fmt="NLC", intermediates_only=True)
    theirs = reference(pixels, noise=in_order, interpolate_pos_encoding=True).last_hidden_state[:, 1:]
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)


@pytest.mark.parametrize(("size", "shared"), [(32, False), (64, True)])
def test_smoothed_positions_have_a_cache_of_their_own_where_they_give_other_features(tiny_mae, size, shared):
    config = small_config("sample", "model.name=mae", f"model.weights={tiny_mae}", f"data.image_size={size}")
    starts = [initial_model.build(config, smoothed_positions=smoothed) for smoothed in (False, True)]
    pixels = torch.randn(1, 3, size, size)
    assert torch.equal(*(start.frozen(pixels) for start in starts)) == shared
    assert len({Featurizer(start.blueprint, start.frozen).name for start in starts}) == (1 if shared else 2)
