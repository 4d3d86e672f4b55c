"""Scenes of the same ground are one series, on a calendar that no station's dates decide."""

import tomllib
from datetime import date
from pathlib import Path

import numpy as np
import pytest
import rasterio
from rasterio import warp
from shapely import box

from fedrs.datasets import inspection
from fedrs.predict import evaluation, maps
from fedrs.predict.classifier import load_model
from fedrs.simulation import simulator
from fedrs_common.config import parse
from fedrs_common.errors import InputError
from fedrs_common.imagery import decoding, gaps
from fedrs_common.imagery.labels import catalogue
from fedrs_common.imagery.rasters import dates
from fedrs_common.imagery.rasters.opening import opened
from fedrs_common.imagery.rasters.orientation import Box
from fedrs_common.imagery.reader import Reader
from fedrs_common.imagery.series import grouping
from tests.support.images import write_raster
from tests.support.labels import UTM, addresses, configured, write_vectors
from tests.support.processes import small_config

NAN = np.nan


def flat(path, *bands, side=32, **profile):
    return write_raster(path, np.ones((1, side, side), np.float32) * np.float32(bands).reshape(-1, 1, 1), **profile)


def series_in(folder, period_days=91):
    return grouping.grouped([(path,) for path in sorted(folder.glob("*.tif"))], period_days)


@pytest.mark.parametrize("cyclic", [False, True])
def test_gaps_are_filled_as_numpy_interpolates(cyclic):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((200, 7)) < 0.6, NAN, rng.random((200, 7)))
    for row, result in zip(values, gaps.filled(values, axis=1, cyclic=cyclic), strict=True):
        known = np.flatnonzero(~np.isnan(row))
        expected = np.interp(range(7), known, row[known], period=7 if cyclic else None) if known.size else row
        np.testing.assert_allclose(result, expected, atol=1e-6)
        np.testing.assert_array_equal(gaps.filled(row, cyclic=cyclic), result)


@pytest.mark.parametrize(
    ("name", "day"),
    [
        ("ndvi_20150711T100008.tif", date(2015, 7, 11)),
        ("LC08_L2SP_008059_20191201_20200825_02_T1.tif", date(2019, 12, 1)),
        ("LE70220491999322EDC01_stack.gtif", date(1999, 11, 18)),
        ("MOD13Q1.A2020049.h19v04.tif", date(2020, 2, 18)),
        ("HLS.S30.T33TWK.2020123T101031.v2.0.tif", date(2020, 5, 2)),
        ("2021-03-04/R10m/scene.tif", date(2021, 3, 4)),
        ("field_2021_03_04.tif", date(2021, 3, 4)),
        ("mosaic_2021-06.tif", date(2021, 6, 15)),
        ("lsat7_2000_10.tif", None),
        ("tile_20219999.tif", None),
        ("tile_5200101010.tif", None),
    ],
)
def test_a_date_is_read_from_a_name(name, day):
    assert dates.of(Path("/", name), {"TIFFTAG_DATETIME": "2024-01-01"}) == day


def test_a_tag_wins_over_a_name():
    assert dates.of(Path("export_20240101.tif"), {"ACQUISITION_DATE": "2020-05-06T10:00:00Z"}) == date(2020, 5, 6)


def test_periods_hold_the_mean_of_their_clear_dates_of_any_year_and_gaps_go_round_the_year(tmp_path):
    for day, bands in {
        "2019-04-10": (1, 10),
        "2021-06-20": (3, 30),
        "2020-05-01": (NAN, NAN),
        "2020-12-31": (8, 0),
    }.items():
        flat(tmp_path / f"{day}.tif", *bands)
    (files,) = series_in(tmp_path).scenes
    pixels = Reader(32, 8, scale=(0, 100), period_days=91).read(*files)
    assert pixels[5, 5] / 655.35 == pytest.approx([5, 10, 2, 20, 5, 10, 8, 0], abs=0.01)


def test_a_pixel_with_no_clear_date_has_no_data(tmp_path):
    for day, clouds in (("20200101", np.s_[:16]), ("20200701", np.s_[8:24])):
        values = np.zeros((2, 32, 32), np.uint8)
        values[0], values[1, clouds] = 100, 4
        write_raster(tmp_path / f"{day}.tif", values)
    config = parse({"data": {"classes": ["a", "b"], "band_count": 1, "cloud_band": 2, "period_days": 30}})
    assert (config.data.periods, config.data.channels) == (12, 12)
    pixels, valid = Reader.of(config).convert(decoding.decode(*series_in(tmp_path).scenes[0]), "it")
    assert valid[:, 0].tolist() == [True] * 8 + [False] * 8 + [True] * 16
    assert (pixels == 100 * valid[..., None]).all()


def test_dates_on_other_grids_are_laid_on_the_finest_and_lose_no_ground(tmp_path):
    write_raster(tmp_path / "20200101.tif", addresses(60, 60))
    write_raster(tmp_path / "20200401.tif", addresses(60, 60), left=-100)
    write_raster(tmp_path / "20200701.tif", addresses(20, 20), pixel_m=30)
    (x,), (y,) = warp.transform(UTM, "EPSG:3857", [500_205], [4_999_795])
    turned = {"crs": "EPSG:3857", "transform": rasterio.Affine(40, 0, x - 220, 0, -40, y + 220)}
    write_raster(tmp_path / "20201001.tif", addresses(11, 11), **turned)
    with opened(*series_in(tmp_path).scenes[0]) as scene:
        assert (scene.width, scene.height, scene.place.transform.c, scene.pixel_m) == (70, 60, 499_900, 10)
        whole, part = scene.read(), scene.read(Box(29, 17, 9, 7))
    assert [one.values[:2, 20, 30].tolist() for one in whole.scenes] == [[20, 20], [20, 30], [6, 6], [5, 5]]
    assert [bool(one.valid[0, 20, 5]) for one in whole.scenes] == [False, True, False, False]
    for all_of_it, some in zip(whole.scenes[:3], part.scenes, strict=False):
        assert np.array_equal(all_of_it.values[:, 17:24, 29:38], some.values)


def test_neighbouring_tiles_are_two_series_and_strays_are_named(tmp_path):
    for name, left in {
        "a_20200101": 0,
        "a_20200601": 0,
        "b_20200101": 290,
        "b_20200301": 290,
        "c_20200101": 9000,
        "d": 0,
    }.items():
        flat(tmp_path / f"{name}.tif", 1, left=left)
    found = series_in(tmp_path)
    assert [[path.name[0] for path in files] for files in found.scenes] == [["a", "a"], ["b", "b"]]
    reasons = {path.name: reason for path, reason in found.skipped}
    assert "has no date" in reasons["d.tif"]
    assert "overlaps no other date" in reasons["c_20200101.tif"]


@pytest.mark.parametrize(
    ("scenes", "phrase"),
    [
        ({"spring": 0, "summer": 0}, r"spring.tif is in no series: it has no date.*scene_2023-06-01.tif"),
        ({"20200101": 0, "20200601": 9000}, r"20200101.tif is in no series.*20200601.tif do not overlap.*CRS"),
        ({"20200101": 0}, r"20200101.tif is in no series.*no other date"),
    ],
)
def test_scenes_that_make_no_series_are_named_with_the_cure(tmp_path, scenes, phrase):
    for name, left in scenes.items():
        flat(tmp_path / f"{name}.tif", 1, left=left)
    with pytest.raises(InputError, match=phrase):
        series_in(tmp_path)


def test_class_folders_and_masks_take_series_too(tmp_path):
    for number, name in enumerate(("crop", "wood")):
        for day in ("20200101", "20200701"):
            for root in (tmp_path / "classes" / name, tmp_path / "pairs" / "images"):
                flat(root / f"{name}_{day}.tif", 1, left=9000 * number)
        write_raster(
            tmp_path / "pairs/masks" / f"{name}.tif", np.full((1, 32, 32), number, "uint8"), left=9000 * number
        )
    for folder, keys in (("classes", {"task": "classify"}), ("pairs", {"legend": {"crop": 0, "wood": 1}})):
        config = configured(tmp_path / folder, period_days=183, scale=1, chip_size=None, **keys)
        items = catalogue.dealt_images(config)
        assert {(item.class_name, len(item.files)) for item in items} == {("crop", 2), ("wood", 2)}
        assert items[0].example(Reader.of(config), config.classes)[0].shape == (16, 16, 2)


def write_year(folder, days):
    """The left half is green in the first half of a year, and the right in the second. No date shows the top rows."""
    rows, columns = np.indices((96, 96))
    for number, day in enumerate(days):
        green = np.where((columns < 48) == (int(day[4:6]) < 7), 8000, 2000) + (rows * columns) % 50
        flags = 4 * ((rows < 8) | (rows // 16 == number))
        write_raster(folder / f"field_{day}.tif", np.stack([green + 1000 * flags, flags]).astype(np.uint16))
    return folder


@pytest.mark.slow
def test_a_model_remembers_its_calendar_and_clouds_and_maps_another_year(tmp_path):
    first = write_year(tmp_path / "first", ["20200201", "20200501", "20200801", "20201101"])
    later = write_year(tmp_path / "later", ["20230110", "20230320", "20230615", "20230705", "20231224"])
    labels = write_vectors(first / "a.gpkg", [("early", box(0, 0, 48, 96)), ("late", box(48, 0, 96, 96))])
    suggested = tomllib.loads(inspection.inspect(first, picture=tmp_path / "a.png")["suggested_config"])["data"]
    assert (suggested["period_days"], suggested["cloud_band"], suggested["bands"]) == (91, 2, [1])
    keys = ("task=segment", f"labels={labels}", "period_days=91", "cloud_band=2", "scale=10000", "image_size=16")
    solved = ("model.frozen=true", "model.pretrained=false", "training.algorithm=fed3r", "training.rounds=1")
    simulator.run(small_config(first, *(f"data.{key}" for key in keys), *solved), tmp_path / "run")
    model = load_model(tmp_path / "run")
    assert maps.write_maps(model, later, tmp_path / "maps").written == [tmp_path / "maps" / "field.tif"]
    with rasterio.open(tmp_path / "maps" / "field.tif") as result:
        classes = result.read(1)
    assert (classes[:8] == 255).all()
    assert np.mean(classes[8:] == (np.arange(96) >= 48)) > 0.95
    report = evaluation.evaluate(model, tmp_path / "run", later, labels)
    assert report["accuracy"] > 0.9
    assert "768 labelled pixels are left out" in report["findings"][0]
    with pytest.raises(InputError, match="is in no series"):
        maps.write_map(model, later / "field_20230110.tif", tmp_path / "one.tif")
