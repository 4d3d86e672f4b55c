"""images/ and masks/, for `segment`."""

import tomllib

import numpy as np
import pytest
from PIL import Image

from fedrs_common.dataset import test_sets
from fedrs_common.errors import InputError
from fedrs_common.imagery import partition
from fedrs_common.imagery.labels import catalogue
from fedrs_common.imagery.reader import Reader
from fedrs_common.tasks import UNLABELLED
from tests.support.images import noise, write_raster
from tests.support.labels import addresses, all_labels, configured, painted, write_pair

TRUTH = np.random.default_rng(0).integers(0, 3, (40, 27)).astype(np.uint8)
"""Water, road, and something that the legend lacks."""
EXPECTED = np.where(TRUTH == 2, UNLABELLED, TRUTH)
COLOURS = np.array([(226, 169, 41), (110, 193, 228), (155, 155, 155)], np.uint8)
BY_VALUE, BY_COLOUR = {"water": 0, "road": 1}, {"water": "#e2a929", "road": "#6EC1E4"}


def with_palette():
    mask = Image.fromarray(TRUTH)
    mask.putpalette(COLOURS.ravel().tolist())
    return mask


@pytest.mark.parametrize(
    ("mask", "legend", "lacking"),
    [
        (Image.fromarray(TRUTH), BY_VALUE, "2"),
        (Image.fromarray(TRUTH * np.uint16(1000)), {"water": 0, "road": 1000}, "2000"),
        (Image.fromarray(TRUTH).convert("RGB"), BY_VALUE, "#020202"),
        (with_palette(), BY_VALUE, "#9B9B9B"),
        (with_palette(), BY_COLOUR, "#9B9B9B"),
        (Image.fromarray(COLOURS[TRUTH]), BY_COLOUR, "#9B9B9B"),
        (Image.fromarray(COLOURS[TRUTH]).convert("RGBA"), BY_COLOUR, "#9B9B9B"),
    ],
)
def test_each_pixel_counts_once_and_what_the_legend_lacks_is_counted(tmp_path, caplog, mask, legend, lacking):
    write_pair(tmp_path, "a", mask)
    classes, labels = all_labels(tmp_path, TRUTH.shape, legend=legend)
    assert classes == ["water", "road"]
    assert (labels == EXPECTED).all()
    assert f"{np.sum(TRUTH == 2)} pixels are left out, as data.legend lacks {lacking}" in caplog.text


def test_a_mask_of_one_bit_has_the_values_0_and_1(tmp_path):
    write_pair(tmp_path, "a", Image.fromarray(TRUTH == 1))
    assert (all_labels(tmp_path, TRUTH.shape, legend=BY_VALUE)[1] == (TRUTH == 1)).all()


def test_a_small_picture_is_padded_and_not_stretched(tmp_path):
    write_pair(tmp_path, "a", Image.fromarray(TRUTH))
    assert (all_labels(tmp_path, TRUTH.shape, legend=BY_VALUE, image_size=48)[1] == EXPECTED).all()


def test_shrinking_a_chip_loses_no_lone_pixel(tmp_path):
    mask = np.zeros((64, 64), np.uint8)
    mask[0, 0], mask[63, 20] = 1, 2
    write_pair(tmp_path, "a", Image.fromarray(mask))
    config = configured(tmp_path, legend={"well": 1, "mast": 2}, chip_size=64)
    (item,) = catalogue.dealt_images(config)
    labels = item.example(Reader.of(config), config.classes)[1]
    assert (labels.shape, labels[0, 0], labels[15, 5], np.sum(labels != UNLABELLED)) == ((16, 16), 0, 1, 2)


def test_aliases_merge_classes_and_unlisted_ones_count_nowhere(tmp_path):
    write_pair(tmp_path, "a", Image.fromarray(TRUTH))
    legend = {**BY_VALUE, "track": 2}
    _, merged = all_labels(tmp_path, TRUTH.shape, legend=legend, aliases={"track": "road"})
    _, fewer = all_labels(tmp_path, TRUTH.shape, legend=legend, classes=["Water", "Road"])
    assert (merged == TRUTH.clip(0, 1)).all()
    assert (fewer == EXPECTED).all()


def test_without_a_legend_the_error_has_one_to_paste(tmp_path):
    write_pair(tmp_path, "a", Image.fromarray(COLOURS[TRUTH]))
    with pytest.raises(InputError, match=r"needs data\.legend") as error:
        configured(tmp_path)
    legend = tomllib.loads(str(error.value).rpartition(": ")[2])["legend"]
    assert sorted(legend.values()) == ["#6EC1E4", "#9B9B9B", "#E2A929"]
    assert len(configured(tmp_path, legend=legend).classes) == 3


def test_a_mask_of_another_size_and_a_missing_half_are_named(tmp_path, caplog):
    write_pair(tmp_path, "a", Image.fromarray(TRUTH[:20]), addresses(40, 27))
    with pytest.raises(InputError, match=r"it has 27x40 pixels and its mask .* has 27x20\. Make them the same size"):
        configured(tmp_path, legend=BY_VALUE)
    for name in "bcd":
        write_pair(tmp_path, name, Image.fromarray(TRUTH))
    (tmp_path / "images/c.png").unlink()
    (tmp_path / "masks/d.png").unlink()
    assert (all_labels(tmp_path, TRUTH.shape, legend=BY_VALUE)[1] == EXPECTED).all()
    for phrase in ("a.png: it has 27x40", "c.png: it is a mask", "d.png: no mask has its name"):
        assert phrase in caplog.text


def test_names_that_differ_only_in_punctuation_keep_their_own_masks(tmp_path):
    for value, name in enumerate(["a-1", "a_1"]):
        write_pair(tmp_path, name, Image.new("L", (16, 16), value))
    items = catalogue.dealt_images(configured(tmp_path, legend=BY_VALUE))
    assert {item.path.stem: item.tags for item in items} == {"a-1": ("water",), "a_1": ("road",)}


def test_a_table_may_pair_images_with_masks(tmp_path):
    write_pair(tmp_path, "a", Image.fromarray(TRUTH))
    (tmp_path / "pairs.csv").write_text("image,mask\nimages/a.png,masks/a.png\n")
    assert (all_labels(tmp_path / "pairs.csv", TRUTH.shape, legend=BY_VALUE)[1] == EXPECTED).all()


def test_a_scene_may_have_a_file_for_each_band(tmp_path):
    for band, values in zip(("B02", "B03", "B04"), addresses(*TRUTH.shape), strict=True):
        write_raster(tmp_path / "images" / f"a_{band}.tif", values[None])
    write_raster(tmp_path / "masks/a.tif", TRUTH[None])
    assert (all_labels(tmp_path, TRUTH.shape, legend=BY_VALUE)[1] == EXPECTED).all()


def test_a_ready_split_is_kept_in_each_stations_folder(tmp_path):
    for blue, place in enumerate(("north/train", "north/test", "south/train", "south/val"), 1):
        picture = addresses(*TRUTH.shape)
        picture[2] = blue
        write_pair(tmp_path / place, "a", Image.fromarray(TRUTH), picture)
    config = configured(tmp_path, stations={"count": 2, "partition": "folders"}, legend=BY_VALUE)
    for share, held_out in zip(partition.deal(config), ("north/test", "south/val"), strict=True):
        assert all(item.name.startswith(held_out) for item in share.held_out)
        assert (painted(share.train, config, TRUTH.shape) == painted(share.held_out, config, TRUTH.shape)).all()
    assert {item.path.parts[-3] for item in test_sets.images(config, tmp_path / "north")} == {"test"}
    assert len(test_sets.images(config, tmp_path / "north/train")) == 6


def test_small_pictures_go_whole_and_keep_their_side_when_renamed(tmp_path):
    def sides(root, first):
        for seed in range(20):
            write_pair(root, first + seed, Image.fromarray(TRUTH[:32]), noise(3, 0, 255, "uint8", seed=seed)[..., :27])
        items = catalogue.dealt_images(configured(root, legend=BY_VALUE))
        return {(int(item.path.stem) - first, item.side) for item in items}

    found = sides(tmp_path / "one", 0)
    assert (len(found), {side for _, side in found}) == (20, {"train", "test"})
    assert sides(tmp_path / "other", 100) == found


def test_a_changed_mask_changes_its_chips_stamps(tmp_path):
    fingerprints = set()
    for mask in (TRUTH, TRUTH[::-1]):
        write_pair(tmp_path / "train", "a", Image.fromarray(mask))
        config = configured(tmp_path, legend=BY_VALUE, test_path="elsewhere")
        fingerprints.add(str([item.chip.stamp() for item in partition.deal(config)[0].train]))
    assert len(fingerprints) == 2


def test_classify_names_the_task_to_set(tmp_path):
    write_pair(tmp_path, "a", Image.fromarray(TRUTH))
    with pytest.raises(InputError, match=r"Set data\.task = 'segment'"):
        configured(tmp_path, task="classify")
    catalogue.check(tmp_path)  # A station does not know the task yet.
