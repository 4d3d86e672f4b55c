"""Labels that compression, smoothing or overviews have blurred."""

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio.enums import Resampling

from fedrs_common.errors import InputError
from fedrs_common.imagery.labels.chips.legend import NoLegendError
from fedrs_common.tasks import UNLABELLED
from tests.support.images import write_raster
from tests.support.labels import all_labels, configured, write_scene

ROWS, COLUMNS = np.indices((96, 96))
TRACK = abs(ROWS - 0.6 * COLUMNS - 11) < 3
COVER = np.where(np.hypot(ROWS - 60, COLUMNS - 31) < 25, 2, ROWS + COLUMNS > 110)
COLOURS = np.array([(20, 110, 40), (240, 220, 60), (30, 60, 230)], np.uint8)


def saved(root, mask, suffix=".jpg", **options):
    write_scene(root / "images/a.tif")
    (root / "masks").mkdir()
    Image.fromarray(mask).save(root / f"masks/a{suffix}", **options)
    return root


def suggested(root):
    with pytest.raises(NoLegendError) as error:
        configured(root)
    return list(error.value.legend.values())


@pytest.mark.parametrize(("suffix", "options"), [(".jpg", {}), (".webp", {}), (".tif", {"compression": "jpeg"})])
@pytest.mark.parametrize("bands", [1, 3])
def test_a_black_and_white_mask_that_was_saved_with_loss_keeps_every_pixel(tmp_path, suffix, options, bands):
    saved(tmp_path, np.dstack([TRACK * np.uint8(255)] * bands).squeeze(), suffix, **options)
    assert suggested(tmp_path) in ([0, 255], ["#000000", "#FFFFFF"])
    assert (all_labels(tmp_path, legend={"field": 0, "track": 255})[1] == TRACK).all()


def test_the_colours_of_a_jpeg_go_to_the_nearest_class_and_one_that_the_legend_lacks_goes_to_none(tmp_path, caplog):
    saved(tmp_path, COLOURS[COVER])
    assert len(suggested(tmp_path)) == 3
    labels = all_labels(tmp_path, legend={"wood": "#146E28", "sand": "#F0DC3C"}, image_size=96)[1]
    assert np.mean(labels == np.where(COVER == 2, UNLABELLED, COVER)) > 0.98
    assert "data.legend lacks #1" in caplog.text


@pytest.mark.parametrize("legend", [{}, {"wood": 0, "sand": 1, "pond": 2}, {"sand": 1, "cloud": 255}])
def test_a_jpeg_of_values_that_lie_close_is_refused_by_its_cause(tmp_path, legend):
    with pytest.raises(InputError, match=r"compressed with loss, as by JPEG.*Export the labels again"):
        configured(saved(tmp_path, COVER.astype(np.uint8)), legend=legend)


def test_the_greys_along_a_smoothed_edge_are_not_suggested_as_classes(tmp_path):
    smooth = Image.fromarray((COVER == 2) * np.uint8(255)).rotate(17, Image.Resampling.BILINEAR)
    assert len(np.unique(smooth)) > 50
    assert suggested(saved(tmp_path, np.array(smooth), ".png")) == [0, 255]


@pytest.mark.parametrize(
    ("values", "classes"),
    [
        ([-1, 0, 1], [0, 1]),
        ([-9999, 3, 4], [3, 4]),
        ([0, 1, 255], [0, 1]),
        ([-1, 0, 255], [0, 255]),
        ([0, 128, 255], [0, 128, 255]),
        ([-1, 1, 1], [-1, 1]),
    ],
)
def test_values_that_usually_mean_no_label_are_not_suggested_as_classes(tmp_path, values, classes):
    write_scene(tmp_path / "images/a.tif")
    write_raster(tmp_path / "masks/a.tif", np.array(values, np.int16)[COVER][None])
    assert suggested(tmp_path) == classes


@pytest.mark.parametrize("beside", [False, True])
def test_a_fine_label_raster_is_not_read_from_its_averaged_overviews(tmp_path, beside):
    fine = np.where(np.indices((1, 768, 768))[2] % 21 < 10, 2, 8).astype(np.uint8)
    file = write_raster(tmp_path / "l.tif", fine, pixel_m=0.625)
    with rasterio.Env(TIFF_USE_OVR=beside), rasterio.open(file, "r+") as raster:
        raster.build_overviews([2, 4, 8], Resampling.average)
    scene = write_scene(tmp_path / "a.tif", 48, 48)
    classes, labels = all_labels(scene, (48, 48), labels=file, legend={"wood": 2, "sand": 8, "pond": 5})
    assert classes == ["wood", "sand"]
    assert (labels != UNLABELLED).all()
    assert np.mean(labels == (fine[0, 8::16, 8::16] == 8)) > 0.75
