"""Each form of an image gives the same pixels as its clean twin, or the named error."""

import numpy as np
import pytest
from PIL import Image

from fedrs_common.errors import InputError
from fedrs_common.imagery import decoding, samples
from fedrs_common.imagery.decoding import UnreadableImageError
from fedrs_common.imagery.patches import SceneCodec
from fedrs_common.imagery.reader import Reader
from tests.support.images import write_raster

RGB = samples.scene("Farmland", 0, 48)
BANDS = RGB.transpose(2, 0, 1)
PLAIN, DEEP = Reader(48), Reader(48, scale=(0, 255 * 40))


@pytest.mark.parametrize("name", ["a.png", "a.PNG", "a.webp", "a.bmp", "a.tif", "a.TIFF", "misnamed.jpg"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_every_lossless_format_gives_the_same_pixels(tmp_path, name, mode):
    Image.fromarray(RGB).convert(mode).save(tmp_path / name, "PNG" if "jpg" in name else None, lossless=True)
    assert np.array_equal(PLAIN.read(tmp_path / name), RGB)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "png"), ("LA", "png"), ("P", "png"), ("1", "png"), ("P", "tif"), ("L", "tif"), ("CMYK", "tif")],
)
def test_grey_palette_and_cmyk_become_rgb(tmp_path, mode, suffix):
    image = Image.fromarray(RGB).convert(mode)
    image.save(tmp_path / f"a.{suffix}")
    assert np.array_equal(PLAIN.read(tmp_path / f"a.{suffix}"), image.convert("RGB"))


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
@pytest.mark.parametrize("suffix", ["JPG", "tif"])
def test_exif_rotation_is_undone(tmp_path, mode, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).convert(mode).save(
        tmp_path / f"a.{suffix}", exif=exif, **({"quality": 98} if suffix == "JPG" else {})
    )
    assert np.abs(PLAIN.read(tmp_path / f"a.{suffix}").astype(int) - RGB).mean() < 3


@pytest.mark.parametrize(
    ("name", "values", "reader"),
    [
        ("a.tif", BANDS, PLAIN),
        ("a.jp2", BANDS, PLAIN),
        ("a.tif", BANDS, DEEP),
        ("a.tif", BANDS * np.uint16(40), DEEP),
        ("a.jp2", BANDS * np.uint16(40), DEEP),
        ("a.png", BANDS * np.uint16(40), DEEP),
        ("a.tif", BANDS.astype(np.int16) - 100, Reader(48, scale=(-100, 155))),
        ("a.tif", BANDS / np.float32(255), Reader(48, scale=(0, 1))),
        ("a.tif", np.concatenate([BANDS[:1] // 2, BANDS[::-1], BANDS // 3]), Reader(48, bands=(4, 3, 2))),
    ],
)
def test_rasters_of_any_depth_give_the_same_scene(tmp_path, name, values, reader):
    pixels = reader.read(write_raster(tmp_path / name, values))
    assert np.array_equal(pixels, RGB.astype(reader.dtype) * (1 if reader.scale is None else 257))


def test_a_rasters_own_word_on_its_colours_and_palette_is_taken(tmp_path):
    assert np.array_equal(
        PLAIN.read(write_raster(tmp_path / "a.tif", BANDS[::-1], colours=("blue", "green", "red"))), RGB
    )
    indexed = Image.fromarray(RGB).convert("P")
    palette = dict(enumerate(map(tuple, np.reshape(indexed.getpalette(), (-1, 3)).tolist())))
    path = write_raster(tmp_path / "b.tif", np.asarray(indexed)[None], palette=palette)
    assert np.array_equal(PLAIN.read(path), indexed.convert("RGB"))


@pytest.mark.parametrize("nodata", [np.nan, -3.4e38, 9999.0])
def test_nodata_becomes_zero_and_an_image_of_nothing_else_is_skipped(tmp_path, nodata):
    values, reader = BANDS / np.float32(255), Reader(48, scale=(0, 1))
    values[:, :10] = nodata
    pixels = reader.read(write_raster(tmp_path / "a.tif", values, nodata=float(np.float32(nodata))))
    assert not pixels[:10].any()
    assert np.array_equal(pixels[10:], RGB[10:] * np.uint16(257))
    with pytest.raises(UnreadableImageError, match="all of it is nodata"):
        reader.read(write_raster(tmp_path / "b.tif", values[:, :10], nodata=float(np.float32(nodata))))


@pytest.mark.parametrize(
    ("name", "values", "reader", "message"),
    [
        ("deep.tif", BANDS * np.uint16(40), PLAIN, r"deep\.tif holds uint16 values.*data\.scale"),
        ("deep.png", BANDS * np.uint16(40), PLAIN, r"deep\.png holds uint16 values"),
        (
            "four.tif",
            np.concatenate([BANDS, BANDS[:1]]),
            PLAIN,
            r"four\.tif has 4 bands, and the model takes 3.*data\.bands",
        ),
        ("few.tif", BANDS, Reader(48, bands=(4, 3, 2)), r"few\.tif has 3 bands, and the model takes band 4"),
    ],
)
def test_a_file_that_does_not_fit_is_an_error_and_not_a_skip(tmp_path, name, values, reader, message):
    with pytest.raises(InputError, match=message) as raised:
        reader.read(write_raster(tmp_path / name, values))
    assert not isinstance(raised.value, UnreadableImageError)


def test_a_scale_that_does_not_suit_the_values_is_warned_of(tmp_path, caplog):
    DEEP.read(write_raster(tmp_path / "reflectance.tif", BANDS / np.float32(255)))
    assert "reflectance.tif lie outside the scale" in caplog.text


@pytest.mark.parametrize("name", ["a.jpg", "placed.jpg", "a.png", "a.tif", "a.jp2"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.6])
def test_a_file_cut_short_is_unreadable(tmp_path, name, kept):
    path = tmp_path / name
    Image.fromarray(RGB).save(path) if name.endswith("jpg") else write_raster(path, BANDS)
    (tmp_path / "placed.jgw").write_text("10\n0\n0\n-10\n5\n5\n")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(UnreadableImageError, match=name):
        PLAIN.read(path)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_an_image_past_the_limit_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(decoding, "MAX_PIXELS", 48 * 48 - 1)
    with pytest.raises(UnreadableImageError, match="past a scene's limit"):
        PLAIN.read(write_raster(tmp_path / name, BANDS))


def test_a_file_that_points_at_other_files_is_not_followed(tmp_path):
    (tmp_path / "a.tif").write_text(
        '<VRTDataset rasterXSize="1" rasterYSize="1"><VRTRasterBand band="1"/></VRTDataset>'
    )
    with pytest.raises(UnreadableImageError, match="not an image"):
        PLAIN.read(tmp_path / "a.tif")


def test_deep_bands_are_resized_like_shallow_ones_and_cross_the_wire_whole(tmp_path):
    deep = Reader(32, 6, scale=(0, 10200))
    pixels = deep.read(write_raster(tmp_path / "a.tif", np.concatenate([BANDS, BANDS]) * np.uint16(40)))
    assert np.abs(pixels[..., 3:] / 257 - Image.fromarray(RGB).resize((32, 32))).max() < 1.5
    scene_codec = SceneCodec(0, deep, 0.0, None)
    assert np.array_equal(scene_codec.unpack(scene_codec.pack(pixels)).pixels, pixels)
