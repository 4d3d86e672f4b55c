"""Values, bands and masks are read for what they mean. A model may say that it takes them as stored."""

from dataclasses import replace

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image

from fedrs_common.config import parse
from fedrs_common.errors import InputError
from fedrs_common.imagery import decoding
from fedrs_common.imagery.labels import catalogue
from fedrs_common.imagery.reader import Reader
from fedrs_common.imagery.sensor import Sensor
from tests.support.images import noise, write_raster

RGBA = ("red", "green", "blue", "alpha")


def seen(reader, *files):
    """Bands, rows and columns, from 0 to 1."""
    return reader.read(*files).transpose(2, 0, 1) / np.iinfo(reader.dtype).max


def valid(reader, path):
    return reader.convert(decoding.decode(path), path)[1]


@pytest.mark.parametrize("scale", [(0, 1), (0, 10000)])
@pytest.mark.parametrize("shift", [0, 1000])
def test_one_reflectance_reads_the_same_under_any_declared_offset(tmp_path, scale, shift):
    values = noise(4, 400, 600, "uint16")
    path = write_raster(tmp_path / "a.tif", values + shift, scales=[1e-4] * 4, offsets=[-shift * 1e-4] * 4, nodata=0)
    assert seen(Reader(32, 4, scale=scale), path) == pytest.approx(values / 10000, abs=1e-4)


def test_each_band_has_its_own_tags_even_in_a_sidecar(tmp_path):
    Image.fromarray(np.full((32, 32, 3), 100, np.uint8)).save(tmp_path / "a.png")
    bands = (
        f'<PAMRasterBand band="{n}"><Offset>-0.1</Offset><Scale>{n / 500}</Scale></PAMRasterBand>' for n in (1, 2, 3)
    )
    (tmp_path / "a.png.aux.xml").write_text(f"<PAMDataset>{''.join(bands)}</PAMDataset>")
    assert seen(Reader(32, scale=(0, 0.5)), tmp_path / "a.png")[:, 0, 0] == pytest.approx([0.2, 0.6, 1], abs=1e-3)


def test_a_vrt_that_drops_its_sources_offset_is_warned_of(tmp_path, caplog):
    tile = write_raster(tmp_path / "a.tif", noise(3, 0, 99, "uint16"), scales=[1e-4] * 3, offsets=[-0.1] * 3)
    rasterio.shutil.copy(tile, mosaic := tmp_path / "a.vrt", driver="VRT")
    decoding.decode(mosaic)
    assert not caplog.text
    mosaic.write_text(mosaic.read_text().replace("-0.1", "0"))
    decoding.decode(mosaic)
    assert "declares another scale or offset" in caplog.text


def test_a_model_of_stored_values_ignores_tags_and_names_an_offset(tmp_path, caplog):
    path = write_raster(tmp_path / "a.tif", np.full((3, 32, 32), 1500, "uint16"), scales=[1e-4] * 3, offsets=[-0.1] * 3)
    assert seen(Reader(32, scale=(0, 10000), as_stored=True), path).mean() == pytest.approx(0.15, abs=1e-4)
    assert "declares an offset" in caplog.text


def test_radar_beside_optical_is_kept_by_its_own_range_or_its_loss_is_named(tmp_path, caplog):
    values = np.concatenate([noise(4, 200, 4000, "float32"), noise(2, -22, -14, "float32")])
    path = write_raster(tmp_path / "a.tif", values)
    kept = seen(Reader(32, 6, scale=((0, 4000),) * 4 + ((-30, 0),) * 2), path)
    assert kept[4:] == pytest.approx((values[4:] + 30) / 30, abs=1e-4)
    assert not caplog.text
    Reader(32, 6, scale=(0, 4000)).read(path)
    assert "band 5, 6" in caplog.text


@pytest.mark.parametrize(
    "reader",
    [
        Reader(32, scale=(0, 63)),
        Reader(32, own=Sensor(scale=(0, 63))),
        Reader(32, as_stored=True, own=Sensor(scale=(0, 63))),
    ],
)
def test_a_range_stretches_eight_bits(tmp_path, reader):
    assert seen(reader, write_raster(tmp_path / "a.tif", noise(3, 0, 64, "uint8"))).mean() == pytest.approx(
        0.5, abs=0.02
    )


@pytest.mark.parametrize("scale", [(0, 1), (0, 10000), (-25, 0)])
def test_a_range_meant_for_deeper_files_leaves_eight_bits_whole_and_says_so(tmp_path, scale, caplog):
    values = noise(3, 0, 255, "uint8")
    assert seen(Reader(32, scale=scale), write_raster(tmp_path / "a.tif", values)) == pytest.approx(values / 255)
    assert "read from 0 to 255" in caplog.text


def test_a_stations_own_range_gives_the_federations_depth(tmp_path):
    values = noise(3, 0, 255, "uint8")
    path = write_raster(tmp_path / "a.tif", np.concatenate([values[:1], values[::-1]]) * np.uint16(10))
    pixels = Reader(32, own=Sensor((4, 3, 2), (0, 2550))).read(path)
    assert pixels.dtype == np.uint8
    assert np.array_equal(pixels.transpose(2, 0, 1), values)


def test_bands_are_chosen_by_description_or_colour(tmp_path):
    values = noise(4, 0, 255, "uint8")
    path = write_raster(tmp_path / "a.tif", values, descriptions=("B02", "B03", "B04", "B8A"))
    assert seen(Reader(32, bands=("b8a", "B4", 1)), path) == pytest.approx(values[[3, 2, 0]] / 255)
    with pytest.raises(InputError, match=r"no band called 'B08'\. It names B02, B03, B04, B8A"):
        Reader(32, 1, bands=("B08",)).read(path)
    path = write_raster(tmp_path / "b.tif", values[:3], colours=("blue", "green", "red"))
    assert seen(Reader(32, 1, bands=("Red",)), path) == pytest.approx(values[2:3] / 255)


@pytest.mark.parametrize("dark_columns", [16, 32])
@pytest.mark.parametrize("bands", [None, (4, 1, 2)])
@pytest.mark.parametrize("georeferenced", [True, False])
def test_near_infrared_that_is_tagged_as_alpha_is_a_band(tmp_path, dark_columns, bands, georeferenced):
    values, path = noise(4, 20, 200, "uint8"), tmp_path / "a.tif"
    values[3, :, :dark_columns] = 0
    write_raster(path, values, RGBA) if georeferenced else Image.fromarray(values.transpose(1, 2, 0)).save(path)
    reader = Reader(32, len(bands or RGBA), bands)
    assert seen(reader, path) == pytest.approx(values[np.array(bands or [1, 2, 3, 4]) - 1] / 255)
    assert valid(reader, path).all()


def test_a_colour_model_sees_the_lake_and_a_model_of_stored_values_does_not(tmp_path, caplog):
    values = noise(4, 20, 200, "uint8")
    values[3, :, :16] = 0
    path = write_raster(tmp_path / "a.tif", values, RGBA)
    assert valid(Reader(32), path).all()
    assert "holds measurements" in caplog.text
    assert np.array_equal(valid(Reader(32, as_stored=True), path), values[3] > 0)


@pytest.mark.parametrize(
    ("count", "dtype", "opaque"), [(1, "uint8", 255), (3, "uint16", 65535), (5, "uint16", 255), (2, "float32", 1)]
)
def test_a_true_alpha_band_masks_however_many_bands_there_are(tmp_path, count, dtype, opaque):
    alpha = np.full((1, 32, 32), opaque, dtype)
    alpha[:, :, :10] = 0
    values = np.concatenate([noise(count, 20, 200, dtype), alpha])
    path = write_raster(tmp_path / "a.tif", values, ("gray", *["undefined"] * (count - 1), "alpha"))
    assert np.array_equal(valid(Reader(32, count, scale=(0, 255)), path), alpha[0] > 0)


@pytest.mark.parametrize(
    ("fill", "dtype", "top"),
    [(-9999, "float32", 0.5), (-3.4e38, "float32", 0.5), (0, "uint8", 255), (65535, "uint16", 9000)],
)
def test_nodata_can_be_declared(tmp_path, fill, dtype, top):
    values = noise(3, top / 4, top, dtype)
    values[:, :8] = np.finfo(dtype).min if fill < -1e30 else fill
    path, reader = write_raster(tmp_path / "a.tif", values), Reader(32, scale=(0, top))
    assert valid(reader, path).all()
    for declared in (replace(reader, nodata=(fill,)), replace(reader, own=Sensor(nodata=(7.5, fill)))):
        assert valid(declared, path).mean(axis=1).tolist() == [0] * 8 + [1] * 24
        assert not declared.read(path)[:8].any()


@pytest.mark.parametrize("tagged", [True, False])
def test_one_band_that_equals_nodata_is_a_measurement_if_it_could_be(tmp_path, tagged):
    def first_pixels(fill, dtype, scale):
        values = np.full((3, 32, 32), 240, dtype)
        values[0, 0, 0] = values[:, 0, 1] = fill
        path = write_raster(tmp_path / "a.tif", values, nodata=fill if tagged else None)
        return (
            (seen(Reader(32, scale=scale, nodata=None if tagged else (fill,)), path)[:, 0, :2].T * 255).round().tolist()
        )

    assert first_pixels(255, "uint8", None) == [[255, 240, 240], [0, 0, 0]]
    assert first_pixels(65535, "uint16", (0, 255)) == [[0, 240, 240], [0, 0, 0]]


def test_a_mask_band_a_clear_palette_entry_and_few_bits_are_honoured(tmp_path):
    path, hidden = write_raster(tmp_path / "a.tif", noise(3, 1, 255, "uint8")), np.tri(32, dtype=bool)
    with rasterio.open(path, "r+") as file:
        file.write_mask(~hidden)
    assert np.array_equal(valid(Reader(32), path), ~hidden)
    indices = hidden[None].astype("uint8")
    path = write_raster(tmp_path / "b.png", indices, palette={0: (9, 9, 9, 255), 1: (7, 7, 7, 0)})
    assert np.array_equal(valid(Reader(32), path), ~hidden)
    assert Reader(32).read(write_raster(tmp_path / "c.tif", indices * np.uint8(15), nbits=4)).max() == 255


@pytest.mark.parametrize(
    "pattern",
    [
        "{scene}/{scene}_{band}.tif",
        "{scene}_SR_{band}.tif",
        "{scene}/{band}.jp2",
        "{band}/{scene}.tif",
        "{scene}/T33_{band}_10m.tif",
        "{band}/{band}_{scene}.tif",
    ],
)
def test_a_file_for_each_band_is_one_scene(tmp_path, pattern):
    values, bands = noise(4, 300, 3000, "uint16"), ["B2", "B8", "B8A", "B11"]
    for name in ("crop", "forest"):
        for scene in ("s0", "s1"):
            for band, own in zip(bands, values, strict=True):
                write_raster(tmp_path / name / pattern.format(scene=scene, band=band), own[None])
    found = catalogue.listing(tmp_path)
    assert ([item.class_name for item in found.items], found.skipped) == (["crop", "crop", "forest", "forest"], [])
    assert seen(Reader(32, 4, scale=(0, 3000)), *found.items[0].files) == pytest.approx(values / 3000, abs=1e-4)
    by_name = Reader(32, 2, ("B11", "B02"), (0, 3000))
    assert seen(by_name, *found.items[0].files) == pytest.approx(values[[3, 0]] / 3000, abs=1e-4)


def test_a_coarser_band_is_brought_to_the_finest_grid_and_what_is_left_out_is_named(tmp_path):
    fine, coarse = noise(1, 0, 3000, "uint16"), noise(1, 0, 3000, "uint16", side=16)
    for scene in ("s0", "s1", "s2"):
        write_raster(tmp_path / "crop" / f"{scene}_B01.tif", coarse, pixel_m=20)
        write_raster(tmp_path / "crop" / f"{scene}_B02.tif", fine)
    write_raster(tmp_path / "crop" / "s0_QA.tif", fine)
    (tmp_path / "crop" / "s2_B01.tif").unlink()
    found = catalogue.listing(tmp_path, {"crop": "crop"})
    assert np.array_equal(decoding.decode(*found.items[1].files).values, [coarse[0].repeat(2, 0).repeat(2, 1), fine[0]])
    assert {path.name: reason[:24] for path, reason in found.skipped} == {
        "s0_QA.tif": "it lies with a scene's b",
        "s2_B02.tif": "its scene lacks the band",
    }


def test_pictures_and_neighbours_with_the_names_of_bands_stay_apart(tmp_path):
    for number in (1, 2):
        write_raster(tmp_path / "crop" / f"tile_B{number}.tif", noise(1, 0, 255, "uint8"), left=320 * number)
        write_raster(tmp_path / "town" / f"roof_{['red', 'blue'][number - 1]}.tif", noise(3, 0, 255, "uint8"))
    assert [len(item.files) for item in catalogue.listing(tmp_path).items] == [1] * 4


def test_the_pages_of_a_tiff_are_bands_or_their_loss_is_named(tmp_path, caplog):
    values = noise(5, 0, 255, "uint8")
    first, *others = map(Image.fromarray, values)
    first.save(tmp_path / "a.tif", save_all=True, append_images=others)
    assert seen(Reader(32, 5), tmp_path / "a.tif") == pytest.approx(values / 255)
    assert seen(Reader(32, as_stored=True), tmp_path / "a.tif") == pytest.approx(values[[0, 0, 0]] / 255)
    first.convert("RGB").save(tmp_path / "b.tif", save_all=True, append_images=others)
    Reader(32).read(tmp_path / "b.tif")
    assert "Only the first of the 5 pages" in caplog.text


@pytest.mark.parametrize(
    ("data", "phrase"),
    [
        ({"bands": ["4", "3"]}, "data.bands: it takes up to 256 numbers from 1 or names"),
        ({"scale": [[0, 1], [2]]}, "data.scale: it takes a range"),
        ({"scale": [[0, 1], [0, 2]], "bands": [1, 2, 3]}, "one for each of the 3"),
        ({"scale": [[0, 1], [2, 0]]}, "the lowest value and then the highest"),
        ({"nodata": "none"}, "data.nodata: it takes a number"),
        ({"pixel_m": 10}, "Set both"),
    ],
)
def test_a_key_of_the_wrong_form_is_refused_in_one_sentence(data, phrase):
    with pytest.raises(InputError, match=phrase):
        parse({"data": {"path": "sample", **data}})


@pytest.mark.parametrize(
    ("names", "skipped"),
    [
        (["L_SR_B2", "L_SR_B3", "L_ST_B10", "L_QA_PIXEL"], ["L_QA_RADSAT"]),
        (["R10m/T_B02_10m", "R20m/T_B05_20m", "R10m/T_B08_10m", "R20m/T_SCL_20m"], ["R20m/T_B02_20m"]),
        (["p_S2_B02", "p_S1_VV", "p_S1_VH"], []),
        (["s_R", "s_G", "s_B", "s_N", "s_red_edge"], []),
        (["scene1B04", "scene1B8A"], []),
        (["s1a-vv-0a1b2c-001", "s1a-vh-0a1b2c-002"], []),
    ],
)
def test_the_names_of_real_products_are_understood(tmp_path, names, skipped):
    for name in names + skipped:
        write_raster(tmp_path / "crop" / f"{name}.tif", noise(1, 0, 9, "uint16"))
    found = catalogue.listing(tmp_path, {"crop": "crop"})
    assert [item.files for item in found.items] == [tuple(tmp_path / "crop" / f"{name}.tif" for name in names)]
    assert [path for path, _ in found.skipped] == [tmp_path / "crop" / f"{name}.tif" for name in skipped]


def test_bands_under_unknown_names_are_warned_of_and_grey_pictures_are_left_apart(tmp_path, caplog):
    for name in ("a/b1", "a/b2", "b/b1", "b/b2", *(f"c/t{n}_{cell}" for n in (1, 2) for cell in ("A7", "B7", "B8"))):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(noise(1, 0, 255, "uint8")[0]).save(tmp_path / f"{name}.png")
    assert (len(catalogue.scan(tmp_path)), caplog.text) == (10, "")
    for name in ("M6C01", "M6C02"):
        write_raster(tmp_path / "a" / f"{name}.tif", noise(1, 0, 9, "uint16"))
    assert len(catalogue.scan(tmp_path)) == 12
    assert "each hold one band of the same ground" in caplog.text


@pytest.mark.parametrize("prj", ["EPSG:32633", "Projection UTM", "PROJCS[broken", "\ufeff+proj=utm +zone=33"])
def test_odd_sidecars_change_no_pixel(tmp_path, prj):
    values, exif = noise(3, 0, 255, "uint8"), Image.Exif()
    exif[0x0112] = 3
    Image.fromarray(values.transpose(1, 2, 0)[::-1, ::-1]).save(tmp_path / "a.png", exif=exif)
    (tmp_path / "a.pgw").write_text("10\n0\n0\n-10\n5\n5\n")
    (tmp_path / "a.prj").write_text(prj)
    half_rpcs = '<Metadata domain="RPC"><MDI key="LINE_OFF">1</MDI></Metadata>'
    band = '<PAMRasterBand band="1"><Description>röd</Description></PAMRasterBand>'
    (tmp_path / "a.png.aux.xml").write_text(f"<PAMDataset>{half_rpcs}{band}</PAMDataset>", "latin-1")
    assert np.array_equal(decoding.decode(tmp_path / "a.png").values, values)


def test_nodata_counts_beside_a_mask_band_and_beside_the_target_of_a_link(tmp_path):
    values = noise(3, 1, 99, "uint16")
    values[:, :8] = 9999
    with rasterio.open(path := write_raster(tmp_path / "a.tif", values), "r+") as file:
        file.write_mask(np.arange(32)[:, None].repeat(32, 1) < 24)
    bands = "".join(f'<PAMRasterBand band="{n}"><NoDataValue>9999</NoDataValue></PAMRasterBand>' for n in (1, 2, 3))
    (tmp_path / "a.tif.aux.xml").write_text(f"<PAMDataset>{bands}</PAMDataset>")
    (tmp_path / "link.tif").symlink_to(path)
    assert valid(Reader(32, scale=(0, 99)), tmp_path / "link.tif")[:, 0].tolist() == [0] * 8 + [1] * 16 + [0] * 8


def test_descriptions_put_colours_in_order_and_cf_attributes_count_as_tags(tmp_path):
    values = noise(3, 1000, 2000, "uint16")
    with rasterio.open(
        path := write_raster(tmp_path / "a.tif", values, descriptions=("Blue", "Green", "Red")), "r+"
    ) as file:
        for index in file.indexes:
            file.update_tags(index, scale_factor=0.001, add_offset=-1)
    assert seen(Reader(32, scale=(0, 1)), path) == pytest.approx(values[::-1] / 1000 - 1, abs=1e-4)
