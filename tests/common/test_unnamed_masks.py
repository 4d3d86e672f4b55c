"""Masks in folders and files whose names are not the usual ones."""

import numpy as np
import pytest
from PIL import Image

from fedrs_common.errors import InputError
from fedrs_common.imagery.labels import catalogue
from fedrs_common.imagery.labels.chips import sources
from tests.support.images import noise, write_raster
from tests.support.labels import configured

SITES = ["Alpha_3", "Alpha_41", "Beta_3"]
MASK = (np.indices((1, 32, 32))[1] // 12).astype(np.uint8)
COLOURS = np.array([(250, 0, 0), (0, 200, 0), (255, 255, 255)], np.uint8)


def write(root, pattern, values, sites=SITES):
    for site in sites:
        (path := root / pattern.format(site)).parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".tif":
            write_raster(path, values)
        else:
            Image.fromarray(values.transpose(1, 2, 0).squeeze()).save(path)


def paired(source):
    root = source if source.is_dir() else source.parent
    found = sources.with_masks(source, configured("sample", task="classify").data, [])
    return {str(one.scene.path.relative_to(root)): str(one.labels.path.relative_to(root)) for one in found}


@pytest.mark.parametrize(
    ("image", "mask", "values"),
    [
        ("ortho/{}.png", "reviewed/{}.png", COLOURS[MASK[0]].transpose(2, 0, 1)),
        ("RadarRaw/{}_RadarRaw.tif", "LabelDrawn/{}_LabelDrawn.tif", MASK.astype(np.int16) - 1),
        ("train/before/pre_{}.tif", "train/flood/extent_{}.tif", MASK.astype(np.float32)),
        ("aerial/2020/{}.jpg", "gt_final/2020/{}.jpg", np.uint8(255) * (MASK == 1)),
        ("images/{}_S2.tif", "masks/{}_cover.tif", MASK),
        ("{}_RadarRaw.tif", "{}_LabelDrawn.tif", MASK),
    ],
)
def test_masks_are_known_by_their_pixels_and_paired_by_what_their_names_share(tmp_path, image, mask, values):
    write(tmp_path, image, noise(3, 0, 255, "uint8"), [*SITES, "Gamma_1"])
    write(tmp_path, mask, values)
    with pytest.raises(InputError, match=r"segmentation set.*Set data\.task = 'segment'"):
        catalogue.listing(tmp_path)
    assert paired(tmp_path) == {image.format(site): mask.format(site) for site in SITES}


def test_a_mask_goes_with_a_scene_that_has_a_folder_for_each_band(tmp_path):
    for band in ("vv", "vh"):
        write(tmp_path, f"{band}/{{}}_{band}.tif", noise(1, -20, 0, "float32"))
    write(tmp_path, "flood/{}.tif", MASK)
    assert paired(tmp_path) == {f"vv/{site}_vv.tif": f"flood/{site}.tif" for site in SITES}


@pytest.mark.parametrize(("third", "phrase"), [(MASK, "look like the mask of"), (noise(2, 0, 9, "f"), "mask of both")])
def test_a_choice_between_folders_is_left_to_a_table(tmp_path, third, phrase):
    for folder, values in [("radar", noise(2, -20, 0, "float32")), ("drawn", MASK), ("third", third)]:
        write(tmp_path, f"{folder}/{{}}_{folder}.tif", values)
    with pytest.raises(InputError, match=f"{phrase}.*a CSV with the columns image and mask"):
        paired(tmp_path)
    (tmp_path / "list.csv").write_text("".join(f"{site}_radar.tif,{site}_drawn.tif\n" for site in SITES))
    assert paired(tmp_path / "list.csv") == {f"radar/{s}_radar.tif": f"drawn/{s}_drawn.tif" for s in SITES}


def test_a_table_of_bare_names_finds_the_mask_that_has_its_images_name(tmp_path):
    write(tmp_path, "images/{}.png", noise(3, 0, 255, "uint8"))
    write(tmp_path, "masks/{}.png", MASK)
    (tmp_path / "list.csv").write_text("image,mask\n" + "".join(f"{site}.png,{site}.png\n" for site in SITES))
    assert paired(tmp_path / "list.csv") == {f"images/{site}.png": f"masks/{site}.png" for site in SITES}


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_calm_water_beside_a_class_with_the_same_names_is_a_class(tmp_path, suffix):
    write(tmp_path, "wood/{}" + suffix, noise(3, 0, 255, "uint8"))
    write(tmp_path, "lake/{}" + suffix, np.uint8([20, 40, 90]).reshape(3, 1, 1) + MASK)
    assert catalogue.names_in(catalogue.listing(tmp_path).items) == {"lake", "wood"}


def test_listed_classes_are_never_masks(tmp_path):
    write(tmp_path, "wood/{}.png", noise(3, 0, 255, "uint8"))
    write(tmp_path, "stripes/{}.png", MASK)
    assert len(catalogue.listing(tmp_path, {"wood": "wood", "stripes": "stripes"}).items) == 6
