"""How windows become a map, for models of pixels, of scenes and of several labels."""

import csv
import tracemalloc

import numpy as np
import pytest
import rasterio
import torch
from PIL import Image
from rasterio import Affine

from fedrs.predict import maps, predictions
from fedrs.predict.mapping import blending
from fedrs_common.errors import InputError
from fedrs_common.imagery.rasters.ground import Footprint
from tests.support import painted
from tests.support.images import noise, write_raster

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture
def mapped(tmp_path):
    def write(model, pixels, profile=None, **options):
        maps.write_map(
            model, write_raster(tmp_path / "in.tif", pixels, **profile or {}), tmp_path / "map.tif", **options
        )
        with rasterio.open(tmp_path / "map.tif") as result:
            return result.read()

    return write


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
@pytest.mark.parametrize("stride", [None, 32, 5])
@pytest.mark.parametrize("shape", [(75, 101), (32, 32), (9, 70), (1, 1)])
def test_each_pixel_gets_its_own_class_and_confidence(mapped, shape, stride):
    truth = painted.patchwork(*shape, side=1)
    classes, confidence = mapped(painted.model(), painted.scene(truth), stride=stride)
    assert np.array_equal(classes, truth)
    assert (confidence == 100).all()


@pytest.mark.slow
@pytest.mark.parametrize("window", [16, 64])
def test_a_window_of_another_size_is_scaled_to_the_model_and_back(mapped, window):
    truth = painted.patchwork(96, 144, side=24)
    assert np.array_equal(mapped(painted.model(), painted.scene(truth), window=window)[0], truth)


def test_a_transposed_and_flipped_scene_is_mapped_on_its_own_grid(mapped):
    truth = painted.patchwork(50, 90)
    transform = Affine(0, -10, 500_000, 10, 0, 5_000_000)
    assert np.array_equal(mapped(painted.model(), painted.scene(truth), {"transform": transform})[0], truth)


@pytest.mark.parametrize("task", ["segment", "classify"])
def test_a_scene_smaller_than_a_chip_is_padded_and_not_stretched(mapped, task):
    model, pixels = painted.model(task), painted.scene(painted.patchwork(10, 20))
    mapped(model, pixels)
    (shown,) = model.network.shown
    assert np.allclose(shown[:, :10, :20] * 255, pixels)


@pytest.mark.slow
def test_windows_that_disagree_leave_no_seam(mapped):
    def of_the_whole_window(images):
        redness = images[:, 0].mean(dim=(1, 2))[:, None, None].expand(-1, 32, 32)
        return torch.stack([1 + 3 * redness, 0 * redness, 0 * redness], dim=1)

    model, ramp = painted.model(logits=of_the_whole_window), np.add.outer(np.arange(96), np.arange(96))
    pixels = np.broadcast_to(ramp, (3, 96, 96)).astype(np.uint8)
    blended, abutting = (mapped(model, pixels, stride=stride)[1].astype(int) for stride in (None, 32))
    assert max(abs(np.diff(blended, axis=axis)).max() for axis in (0, 1)) == 1
    assert abs(np.diff(abutting)).max() > 5


def test_what_a_model_gets_wrong_at_a_windows_edge_is_outweighed(mapped):
    def wrong_at_the_edges(images):
        logits = 8 * images.roll(1, dims=1)
        logits[..., 3:-3, 3:-3] = 8 * images[..., 3:-3, 3:-3]
        return logits

    truth = painted.patchwork(100, 117)
    classes = mapped(painted.model(logits=wrong_at_the_edges), painted.scene(truth))[0]
    assert np.array_equal(classes[3:-3, 3:-3], truth[3:-3, 3:-3])


@pytest.mark.slow
@pytest.mark.parametrize("panel_width", [13, 50])
def test_narrow_panels_give_the_same_map(mapped, monkeypatch, panel_width):
    model = painted.model(logits=lambda images: 4 * (images + images.flip(2, 3)))
    pixels = noise(3, 1, 255, "uint8", side=80)
    pixels[:, :40, :45] = 0
    whole = mapped(model, pixels, {"nodata": 0})
    monkeypatch.setattr(blending, "PANEL_VALUES", panel_width * 32 * 11)
    assert np.array_equal(mapped(model, pixels, {"nodata": 0}), whole)
    assert np.array_equal(whole == 255, pixels[:2] == 0)


@pytest.mark.slow
def test_the_sums_of_many_classes_stay_within_a_panels_memory(mapped, monkeypatch):
    names = [str(number) for number in range(300)]
    model = painted.model(names=names, logits=lambda images: 20 * torch.nn.functional.pad(images, (0, 0, 0, 0, 297, 0)))
    truth = painted.patchwork(32, 1200)
    monkeypatch.setattr(blending, "PANEL_VALUES", 2_000_000)
    tracemalloc.start()
    try:
        classes = mapped(model, painted.scene(truth), stride=32)[0]
        assert tracemalloc.get_traced_memory()[1] < 300 * truth.size * 4 / 2
    finally:
        tracemalloc.stop()
    assert np.array_equal(classes, truth + 297)


@pytest.mark.slow
def test_a_stride_gives_a_scene_classifier_finer_edges(mapped):
    truth = np.zeros((96, 100), int)
    truth[:, 40:] = 2
    assert np.array_equal(mapped(painted.model("classify"), painted.scene(truth), stride=8)[0], truth)
    assert mapped(painted.model("classify"), painted.scene(truth.T), stride=4)[0].T.tolist() == truth.tolist()
    assert (mapped(painted.model("classify"), painted.scene(truth))[0] != truth).sum() == 8 * 96


def test_a_stride_that_leaves_gaps_is_refused(mapped):
    with pytest.raises(InputError, match="--stride from 1 to 32"):
        mapped(painted.model(), painted.scene(painted.patchwork(40, 40)), stride=33)


@pytest.mark.parametrize("task", ["segment", "classify"])
def test_below_the_least_confidence_a_pixel_is_unknown_and_not_nodata(mapped, tmp_path, task):
    pixels = painted.scene(np.ones((32, 96), int))
    pixels[:, :, 32:64], pixels[:, :, 64:] = 100, 0
    classes, confidence = mapped(painted.model(task), pixels, {"nodata": 0}, min_confidence=0.6)
    assert (classes == np.repeat([1, 3, 255], 32)).all()
    assert (confidence == np.repeat([100, 33, 255], 32)).all()
    unknown = rows_of(tmp_path / "map.hectares.csv")[3]
    assert (unknown["class"], float(unknown["hectares"]), float(unknown["percent_of_mapped"])) == ("unknown", 10.24, 50)


@pytest.mark.slow
def test_a_chip_gives_the_window_and_a_plain_picture_needs_no_warning(tmp_path, caplog):
    model = painted.model()
    model.chip_size = 48
    pixels = painted.scene(painted.patchwork(60, 60))
    Image.fromarray(pixels.transpose(1, 2, 0)).save(tmp_path / "plain.png")
    placed = write_raster(tmp_path / "placed.tif", pixels, pixel_m=5)

    def window(source):
        maps.write_map(model, source, tmp_path / "map.tif")
        with rasterio.open(tmp_path / "map.tif") as result:
            return int(result.tags()["WINDOW"])

    assert window(tmp_path / "plain.png") == 48
    model.footprint = Footprint(10, 480)
    assert (window(tmp_path / "plain.png"), window(placed)) == (48, 96)
    assert not caplog.text
    model.footprint = None
    assert window(placed) == 48
    assert "resolution of the model is not known" in caplog.text


@pytest.mark.slow
def test_several_labels_have_a_band_each_and_may_overlap(mapped, tmp_path):
    pixels = np.ones((3, 32, 96), np.uint8)
    pixels[0, :, :64] = pixels[2, :, 32:64] = 255
    pixels[:, :, 64:] = 0
    mapped(painted.model(), pixels)
    percents = mapped(painted.model("multilabel"), pixels, {"nodata": 0}, polygons=True)
    assert percents[:, 0, ::32].tolist() == [[98, 98, 255], [2, 2, 255], [2, 98, 255]]
    with rasterio.open(tmp_path / "map.tif") as result:
        assert list(result.descriptions) == painted.NAMES
    assert [float(row["percent_of_mapped"]) for row in rows_of(tmp_path / "map.hectares.csv")] == [100, 0, 50]
    assert not (tmp_path / "map.qml").exists(), "the style of the map of classes before it"


def test_a_table_lists_several_labels_with_their_probabilities(tmp_path):
    for name, colour in {"both": (255, 0, 160), "none": (0, 0, 0)}.items():
        write_raster(tmp_path / "in" / f"{name}.tif", np.full((32, 32, 3), colour, np.uint8).transpose(2, 0, 1))
    model, out = painted.model("multilabel"), tmp_path / "out.csv"
    predictions.write_table(model, tmp_path / "in", out)
    both, none = rows_of(out)
    assert (both["predicted_labels"], none["predicted_labels"]) == ("Urban;Water", "")
    assert [float(both[name]) for name in painted.NAMES] == pytest.approx([0.982, 0.018, 0.735], abs=1e-3)
    predictions.write_table(model, tmp_path / "in", out, min_confidence=0.8)
    assert rows_of(out)[0]["predicted_labels"] == "Urban"
    predictions.write_table(painted.model("classify"), tmp_path / "in", out, min_confidence=0.8)
    assert [row["class"] for row in rows_of(out)] == ["Urban", "unknown"]
    with pytest.raises(InputError, match=r"a class to each pixel.*--out FOLDER"):
        predictions.write_table(painted.model(), tmp_path / "in", out)
