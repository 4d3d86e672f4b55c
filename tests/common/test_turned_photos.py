"""Photos that EXIF turns, and their masks."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from fedrs_common.errors import InputError
from fedrs_common.imagery.labels import catalogue
from fedrs_common.imagery.reader import Reader
from fedrs_common.tasks import UNLABELLED
from tests.support.labels import configured

LEGEND = {"lawn": 0, "shed": 1}
EXIF_ORIENTATION = 0x0112
EITHER_WAY = [(2, 48), (3, 48), (4, 48), (5, 64), (6, 64), (7, 64), (8, 64)]


def write_photo(root, code, height, *, upright, name="a", contrast=150):
    """A bright shed that no turn or mirror leaves in its place."""
    mask = np.zeros((height, 64), np.uint8)
    mask[3:14, 22:58] = 1
    pixels = np.random.default_rng(0).integers(40, 60, (height, 64, 3), np.uint8) + np.uint8(contrast) * mask[..., None]
    photo, drawn = Image.fromarray(pixels), Image.fromarray(mask)
    photo.getexif()[EXIF_ORIENTATION] = drawn.getexif()[EXIF_ORIENTATION] = code
    for folder in ("images", "masks"):
        (root / folder).mkdir(exist_ok=True)
    photo.save(root / f"images/{name}.jpg", exif=photo.getexif())
    Image.fromarray(np.array(ImageOps.exif_transpose(drawn)) if upright else mask).save(root / f"masks/{name}.png")


def require_labels_on_the_shed(root):
    config = configured(root, legend=LEGEND, image_size=64, test_path="elsewhere")
    (item,) = catalogue.dealt_images(config)
    pixels, labels = item.example(Reader.of(config), config.classes)
    assert ((pixels[..., 1] > 125) == labels)[labels != UNLABELLED].all()


@pytest.mark.parametrize(("code", "height"), [*EITHER_WAY, (6, 48)])
def test_a_mask_that_was_drawn_on_the_upright_photo_lies_on_it(tmp_path, caplog, code, height):
    write_photo(tmp_path, code, height, upright=True)
    require_labels_on_the_shed(tmp_path)
    assert "EXIF" not in caplog.text


def test_a_mask_whose_shape_is_that_of_the_stored_pixels_is_turned_with_them(tmp_path):
    write_photo(tmp_path, 6, 48, upright=False)
    require_labels_on_the_shed(tmp_path)


@pytest.mark.parametrize(("code", "height"), EITHER_WAY)
def test_a_mask_of_the_same_size_that_was_drawn_on_the_stored_pixels_is_refused(tmp_path, code, height):
    write_photo(tmp_path, code, height, upright=False)
    with pytest.raises(InputError, match=r"a\.jpg is turned by its EXIF tag.*fit the stored pixels.*exiftool"):
        configured(tmp_path, legend=LEGEND)


def test_where_edges_tell_nothing_that_is_said_and_another_mask_may_tell(tmp_path, caplog):
    write_photo(tmp_path, 3, 48, upright=True, contrast=0)
    configured(tmp_path, legend=LEGEND)
    assert "are taken to be drawn upright" in caplog.text
    write_photo(tmp_path, 6, 48, upright=False, name="b")
    with pytest.raises(InputError, match=r"b\.png ignores that tag"):
        configured(tmp_path, legend=LEGEND)
