from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from fedrs_common.dataset.resolve import assemble
from fedrs_common.errors import InputError
from fedrs_common.imagery import partition, patches, samples
from fedrs_common.imagery.labels import catalogue
from fedrs_common.imagery.partition import Share
from fedrs_common.imagery.patches import SceneCodec
from fedrs_common.imagery.reader import Reader
from fedrs_common.wire.chunks import PayloadError
from tests.support import images
from tests.support.processes import small_config

SCENE = samples.scene("Residential", 0, 224)


def scene_codec(ratio=0.8, quality=None, seed=0):
    return SceneCodec(seed, Reader(224), ratio, quality)


def test_lossless_patches_are_the_pixels_at_their_positions():
    view = scene_codec().unpack(scene_codec().pack(SCENE))
    assert len(view.positions) == 39
    for slot, position in enumerate(view.positions):
        row, column = (16 * n for n in divmod(position, 14))
        assert np.array_equal(view.pixels[16 * slot : 16 * slot + 16], SCENE[row : row + 16, column : column + 16])


@pytest.mark.parametrize("quality", [None, 85])
def test_masked_pixels_have_no_effect_on_what_is_sent(quality):
    sent = scene_codec(quality=quality).pack(SCENE)
    visible = np.isin(np.arange(196), sent.positions).reshape(14, 14).repeat(16, 0).repeat(16, 1)
    other = np.where(visible[..., None], SCENE, 255 - SCENE)
    assert scene_codec(quality=quality).pack(other, np.array(sent.positions)) == sent


def test_a_mask_is_fixed_by_seed_and_content_and_nests_across_ratios():
    mask = set(scene_codec().pack(SCENE).positions)
    assert mask == set(scene_codec().pack(SCENE.copy()).positions)
    assert mask < set(scene_codec(0.6).pack(SCENE).positions)
    assert mask != set(scene_codec(seed=1).pack(SCENE).positions)
    assert mask != set(scene_codec().pack(samples.scene("Residential", 1, 224)).positions)


def test_ratio_zero_sends_the_whole_image():
    view = scene_codec(0).unpack(scene_codec(0).pack(SCENE))
    assert view.positions is None
    assert np.array_equal(view.pixels, SCENE)


def test_a_scene_of_another_shape_is_refused():
    with pytest.raises(PayloadError, match="size and the mask"):
        scene_codec(0.8).unpack(scene_codec(0.6).pack(SCENE))


def test_unreadable_images_are_skipped_and_named_and_litter_is_ignored(tmp_path, caplog):
    images.write_folder(tmp_path, 2, ["Sea"])
    (tmp_path / "Sea" / "broken.JPG").write_bytes(b"not an image")
    (tmp_path / "Sea" / "._0.png").write_bytes(b"a resource fork")
    scenes = list(scene_codec().scenes(Share(catalogue.scan(tmp_path)), ["Forest", "Sea"]))
    assert [(scene.index, scene.label) for scene in scenes] == [(0, 1), (1, 1)]
    assert "broken.JPG" in caplog.text
    assert "._0.png" not in caplog.text


def test_real_scenes_of_any_size_cost_about_three_kilobytes(real_data):
    items = catalogue.scan(real_data("ucm"))[::7]
    assert any(Image.open(item.path).size != (256, 256) for item in items)
    scenes = list(scene_codec(quality=85).scenes(Share(items), sorted({item.class_name for item in items})))
    assert len(scenes) == 300
    assert np.mean([scene.ByteSize() for scene in scenes]) < 3200
    assert patches.raw_size(scenes[0]) == 39 * 16 * 16 * 3


def budgeted(scene_bytes, *more):
    settings = ["model.name=mae", f"patches.scene_bytes={scene_bytes}", *more]
    return SceneCodec.of(assemble(data="sample", assignments=settings))


def test_a_lattice_is_even_the_same_for_every_scene_and_sends_no_positions():
    lattice = replace(scene_codec(0.8), lattice=True)
    scene = lattice.pack(SCENE)
    view, lines = lattice.unpack(scene), [1, 3, 5, 8, 10, 12]
    assert view.positions.tolist() == [14 * row + column for row in lines for column in lines]
    assert (list(scene.positions), patches.raw_size(scene)) == ([], 36 * 16 * 16 * 3)
    assert np.array_equal(patches.cut(view.pixels), patches.cut(SCENE)[view.positions])
    with pytest.raises(PayloadError, match="size and the mask"):
        replace(lattice, ratio=0.5).unpack(scene)


@pytest.mark.parametrize(("scene_bytes", "visible"), [(300, 9), (1400, 64), (9000, 81)])
def test_a_budget_picks_the_lattice_and_hides_the_rest_from_the_codec(scene_bytes, visible):
    codec = budgeted(scene_bytes)
    sent = codec.pack(SCENE)
    positions = codec.unpack(sent).positions
    assert len(positions) == visible
    shown = np.isin(np.arange(196), positions).reshape(14, 14).repeat(16, 0).repeat(16, 1)
    assert codec.pack(np.where(shown[..., None], SCENE, 255 - SCENE)) == sent


@pytest.mark.parametrize("more", [(), ("patches.mask_ratio=0",), ("patches.mask=random",), ("model.name=cnn",)])
def test_no_scene_passes_its_budget_and_a_larger_one_gives_a_closer_picture(more):
    static, errors = images.noise(3, 0, 256, "uint8", 224).T.copy(), []
    for scene_bytes in (400, 1400):
        codec = budgeted(scene_bytes, "data.image_size=224", *more)
        for pixels in (static, SCENE):
            scene = codec.pack(pixels)
            scene.index, scene.label, scene.held_out = 2**27, 999, True
            assert scene.ByteSize() <= scene_bytes
        errors.append(np.abs(patches.pasted(codec.unpack(scene), 224).astype(int) - SCENE).mean())
    assert errors[1] < errors[0]


@pytest.mark.parametrize(
    ("setting", "phrase"), [("patches.codec=jpeg", "WebP's quality"), ("data.scale=9", "8-bit RGB")]
)
def test_a_budget_that_cannot_be_kept_is_refused(setting, phrase):
    with pytest.raises(InputError, match=phrase):
        budgeted(1400, setting)


@pytest.mark.parametrize("settings", [[], ["data.scale=255"]])
def test_a_small_image_travels_at_its_own_size_and_arrives_as_the_data_server_would_enlarge_it(scenes, settings):
    config = small_config(scenes, "data.image_size=224", *settings)
    codec, share = SceneCodec.of(config), partition.deal(config)[0]
    for scene, whole in zip(codec.scenes(share, config.classes), codec.views(share, config.classes), strict=True):
        assert scene.ByteSize() < 32 * 32 * 3 * 2 + 100
        assert patches.raw_size(scene) == 32 * 32 * 3 * whole.pixels.itemsize
        assert np.array_equal(codec.unpack(scene).pixels, whole.pixels)
    scene.own_size = 225
    with pytest.raises(PayloadError, match="the size"):
        codec.unpack(scene)
