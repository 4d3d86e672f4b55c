"""Folders that are not classes never become classes, and those that are stay so."""

from collections import Counter

import pytest

from fedrs_common.errors import InputError
from fedrs_common.imagery.labels import catalogue, masks
from fedrs_common.names import class_keys, natural
from tests.support.processes import small_config


def tree(root, *patterns):
    """Three files for each pattern, in which # is the number. One with no # is a folder of them."""
    for pattern in patterns:
        for number in "012":
            path = root / (pattern if "#" in pattern else f"{pattern}/#.png").replace("#", number)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
    return root


def counted(root, *classes):
    listing = catalogue.listing(root, class_keys(classes, {}))
    return Counter(f"{item.side}:{item.class_name}" if item.side else item.class_name for item in listing.items), len(
        listing.skipped
    )


@pytest.mark.parametrize(
    ("patterns", "pairs"),
    [
        (["images", "masks"], 3),
        (["img/#.jpg", "ann"], 3),
        (["JPEGImages/#.jpg", "SegmentationClass"], 3),
        (["sentinel2", "Ground Truth"], 3),
        (["A", "B", "label"], 3),
        (["images/image_#.tif", "road_masks/mask_#.tif"], 3),
        (["train/images", "train/gt", "test/images"], 3),
        (["img_dir/train", "img_dir/val", "ann_dir/train", "ann_dir/val"], 6),
        (["train_images", "train_labels", "test_images"], 3),
        (["Tile 1/images/#.jpg", "Tile 1/masks", "Tile 2/images/#.jpg", "Tile 2/masks"], 6),
        (["#.png", "#_mask.png"], 3),
        (["#.png", "masks"], 3),
        (["train/#_sat.jpg", "train/#_mask.png", "valid/#_sat.jpg"], 3),
        (["north/#.tif", "north/#_label.tif", "south/#.tif", "south/#_label.tif"], 6),
        (["#/image.png", "#/mask.png"], 3),
    ],
)
def test_a_segmentation_set_is_refused_as_one(tmp_path, patterns, pairs):
    with pytest.raises(InputError, match=f"is a segmentation set, with {pairs} pairs of image and mask"):
        catalogue.listing(tree(tmp_path, *patterns))


def test_each_mask_is_paired_with_its_own_image():
    files = ["a/images/1.jpg", "a/masks/1.png", "b/images/1.jpg", "b/masks/1_mask.png", "b/masks/2.png"]
    assert masks.pairs(files) == [(files[0], files[1]), (files[2], files[3]), (None, files[4])]


def test_masks_within_listed_classes_are_left_out(tmp_path, caplog):
    tree(tmp_path, "forest", "forest/#_mask.png", "water/images", "water/masks")
    assert counted(tmp_path, "forest", "water") == ({"forest": 3, "water": 3}, 6)
    catalogue.check(tmp_path)
    assert "segmentation set" in caplog.text


@pytest.mark.parametrize(
    "other",
    [
        *("unlabelled", "Unlabeled_images", "_unsorted/2021", "no_label", "to label", "thumbnails", "forest/thumbs"),
        *("forest/#_thumb.jpg", "images"),
    ],
)
@pytest.mark.parametrize("wrapper", ["", "labelled/"])
def test_what_is_no_class_is_skipped_and_named(tmp_path, other, wrapper):
    is_inside = other.startswith(("forest", "images"))
    tree(tmp_path, f"{wrapper}forest", f"{wrapper}water", wrapper * is_inside + other)
    assert counted(tmp_path) == ({"forest": 3, "water": 3}, 3)


@pytest.mark.parametrize("name", ["unlabelled", "masks", "images", "thumbnails"])
def test_a_class_that_the_federation_lists_is_one(tmp_path, name):
    assert counted(tree(tmp_path, "forest", name), "forest", name.title()) == ({"forest": 3, name: 3}, 0)


@pytest.mark.parametrize(
    "names",
    [
        ["car", "train", "test site"],
        ["target", "clutter"],
        ["label_0", "label_1"],
        ["unknown", "other", "none"],
        ["Industrial, commercial", "Industrial", "forest road", "forest", "road"],
    ],
)
def test_honest_classes_stay(tmp_path, names):
    assert counted(tree(tmp_path, *names)) == (dict.fromkeys(names, 3), 0)


def test_folders_for_combinations_of_tags_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"multi-label: its folder 'forest\+water'"):
        catalogue.listing(tree(tmp_path, "forest", "water", "forest+water"))


@pytest.mark.parametrize("test", [[], ["test"], ["test/unknown"], ["test/test"], ["test/images"], ["unlabelled"]])
def test_with_no_labelled_test_side_there_is_no_ready_split(tmp_path, test):
    assert counted(tree(tmp_path, "train/forest", "train/water", *test)) == ({"forest": 3, "water": 3}, 3 * len(test))


@pytest.mark.parametrize(
    "form", ["{side}/{name}", "{side}_set/{name}", "{side}/images/{name}", "images/{side}/{name}", "{name}/{side}"]
)
def test_a_ready_split_is_found_in_its_usual_forms(tmp_path, form):
    cells = [(side, name) for side in ("train", "test") for name in ("forest", "water")]
    tree(tmp_path, *(form.format(side=side, name=name) for side, name in cells), "unlabelled")
    assert counted(tmp_path) == ({f"{side}:{name}": 3 for side, name in cells}, 3)


@pytest.mark.parametrize("patterns", [["train"], ["train", "test"], ["chips"], ["images/train", "images/val"]])
def test_images_with_no_class_point_to_the_table_beside_them(tmp_path, patterns):
    (tmp_path / "train.csv").touch()
    with pytest.raises(InputError, match=r"no images with a class.*train\.csv has the labels"):
        catalogue.listing(tree(tmp_path, *patterns))


def test_numbered_classes_are_listed_in_the_order_of_their_numbers(tmp_path):
    names = catalogue.class_names(catalogue.scan(tree(tmp_path, *map(str, range(12)), "1-1", "-1")), {})
    assert sorted(names.values(), key=natural) == ["-1", "0", "1", "1-1", *map(str, range(2, 12))]


def test_two_ways_to_write_a_number_are_two_classes_with_a_warning(tmp_path, caplog):
    assert len(set(catalogue.class_names(catalogue.scan(tree(tmp_path, "1", "1.0")), {}).values())) == 2
    assert "'1' and '1.0' are two classes" in caplog.text


def test_all_unknown_classes_are_named_at_once(tmp_path):
    config = small_config(None, "data.classes=['Forest', 'Sea']")
    items = catalogue.scan(tree(tmp_path, "Forest", "Seas", "10", "9"))
    with pytest.raises(InputError, match=r"3 classes, '9' \(as in .*'10' .*'Seas' .*Did you mean 'Sea' for 'Seas'\?"):
        catalogue.matched(items, config, tmp_path)
