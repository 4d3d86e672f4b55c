"""A product is one scene, whose values are reflectances and whose bands are known by what they measure."""

import json
import math
import shutil
import tomllib
from dataclasses import replace
from datetime import date
from xml.etree import ElementTree

import numpy as np
import psutil
import pytest
import rasterio
from shapely import box

from fedrs.datasets import inspection
from fedrs.predict import evaluation, maps, predictions
from fedrs.predict.classifier import load_model
from fedrs.simulation import simulator
from fedrs_client.store import folder_watch
from fedrs_common.errors import InputError
from fedrs_common.imagery import decoding
from fedrs_common.imagery.clouds import Clouds
from fedrs_common.imagery.labels import catalogue, folders
from fedrs_common.imagery.labels.chips import scene as chip_scenes
from fedrs_common.imagery.partition import Share
from fedrs_common.imagery.patches import SceneCodec
from fedrs_common.imagery.rasters import scenes
from fedrs_common.imagery.rasters.opening import opened
from fedrs_common.imagery.rasters.orientation import Box
from fedrs_common.imagery.reader import Reader
from fedrs_common.imagery.sensor import Sensor
from tests.support import painted
from tests.support.images import noise, write_raster
from tests.support.labels import configured, write_vectors
from tests.support.processes import small_config
from tests.support.products import REFLECTANCES, layer, overcast, write_landsat, write_safe

SHARED = tuple(REFLECTANCES)
FIELDS = [("crop", box(0, 0, 48, 96)), ("wood", box(48, 0, 96, 96))]
LANDSAT_8 = "LC08_L2SP_008059_20191201_20200825_02_T1"
WRITERS = {
    "sentinel-2": write_safe,
    "sentinel-2 of 2021": lambda folder: write_safe(folder, "20210601", offset=0),
    "landsat 7": lambda folder: write_landsat(folder, 7),
    "landsat 8": lambda folder: write_landsat(folder, 8),
}


def the_scene(source):
    found = scenes.grouped([folders.rasters_at(source)])
    assert (len(found.scenes), found.skipped) == (1, [])
    return found.scenes[0]


def seen(source, bands=SHARED, scale=(0, 1), **more):
    """Return rows, columns and bands from 0 to 1, and where there is data."""
    files = the_scene(source)
    pixels, valid = Reader(16, len(bands), bands, scale, **more).convert(decoding.decode(*files), files[0])
    return pixels / 65535, valid


@pytest.mark.parametrize("scale", [(0, 1), (0, 10000)])
@pytest.mark.parametrize("kind", WRITERS)
def test_every_sensor_gives_the_same_reflectances_and_hides_its_clouds(tmp_path, caplog, kind, scale):
    pixels, valid = seen(WRITERS[kind](tmp_path), scale=scale)
    assert pixels[-1, -1] == pytest.approx(list(REFLECTANCES.values()), abs=3e-5)
    assert np.array_equal(valid[:, 0], np.arange(len(valid)) >= len(valid) / 4)
    assert not caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("kept", ["_MTL.xml", "_MTL.txt", "_MTL.json"])
def test_a_real_landsat_8_product_has_the_reflectances_of_its_metadata(real_data, tmp_path, kept):
    others = [f"*{ending}" for ending in ("_MTL.xml", "_MTL.txt", "_MTL.json") if ending != kept]
    root = shutil.copytree(
        real_data("products") / LANDSAT_8, tmp_path / LANDSAT_8, ignore=shutil.ignore_patterns(*others)
    )

    def stored(name):
        with rasterio.open(root / f"{LANDSAT_8}_{name}.TIF") as file:
            return file.read(1)

    flags = stored("QA_PIXEL")
    for source in (root, root / f"{LANDSAT_8}_SR_stac.json"):
        pixels, valid = seen(source, ("red", "nir", "lwir"), ((0, 1), (0, 1), (200, 400)))
        assert np.array_equal(valid, np.isin(flags, (21824, 21952, 22080)) & (stored("SR_B4") > 0))
        for place, name in enumerate(("SR_B4", "SR_B5")):
            by_hand = stored(name)[valid] * 0.0000275 - 0.2
            assert pixels[valid, place] == pytest.approx(by_hand.clip(0, 1), abs=1e-5)
        is_warm = valid & (stored("ST_B10") > 20_000)
        assert 200 + 200 * pixels[is_warm, 2] == pytest.approx(stored("ST_B10")[is_warm] * 0.00341802 + 149, abs=0.01)
    assert valid.sum() > 20_000


@pytest.mark.slow
@pytest.mark.parametrize(("red", "day"), [(0.25, (2019, 2, 12)), (0.15, (2023, 8, 21))])
def test_real_sentinel_2_metadata_gives_the_offset_only_since_2022(real_data, tmp_path, red, day):
    root = shutil.copytree(next(real_data("products").glob(f"S2A_MSIL2A_{day[0]}*")), tmp_path / "a.SAFE")
    with pytest.raises(InputError, match=r"MTD_MSIL2A.xml cannot be read: the files of its bands are missing"):
        inspection.inspect(root)
    for entry in ElementTree.parse(root / "MTD_MSIL2A.xml").iter("IMAGE_FILE"):
        layer(root / f"{entry.text}.jp2", 4 if "SCL" in entry.text else 2500, int(entry.text[-3:-1]))
    assert seen(root, ("red", "nir09"))[0][0, 0] == pytest.approx([red, red], abs=1e-5)
    with opened(*the_scene(root)) as scene:
        assert (scene.days, scene.pixel_m, len(scene.read().content)) == ((date(*day),), 10, 12)


@pytest.mark.slow
@pytest.mark.parametrize("level", ["L2SP", "L1TP"])
def test_real_landsat_7_metadata_gives_the_factors_of_its_level(real_data, tmp_path, level):
    source = next(real_data("products").glob("LE07*_MTL.xml"))
    name, root = source.name.removesuffix("_MTL.xml").replace("L2SP", level), ElementTree.parse(source).getroot()
    if level == "L1TP":  # The file has all that its source's had, under another heading.
        root.remove(root.find("PRODUCT_CONTENTS"))
        root.find("LEVEL1_PROCESSING_RECORD").tag = "PRODUCT_CONTENTS"
    (tmp_path / f"{name}_MTL.xml").write_bytes(ElementTree.tostring(root))
    for band, value in {"B3": 100, "B4": 200}.items() if level == "L1TP" else {"SR_B3": 10000, "SR_B4": 20000}.items():
        layer(tmp_path / f"{name}_{band}.tif", value, 30)
    layer(tmp_path / f"{name}_QA_PIXEL.tif", 5440, 30)
    sun = math.sin(math.radians(float(root.findtext("*/SUN_ELEVATION"))))
    by_hand = (
        [(100 * 1.2385e-3 - 0.011199) / sun, (200 * 1.8148e-3 - 0.016282) / sun] if level == "L1TP" else [0.075, 0.35]
    )
    assert seen(tmp_path, ("red", "nir"))[0][0, 0] == pytest.approx(by_hand, abs=1e-5)


def test_level_1c_has_its_own_offset_and_flags_and_keeps_snow(tmp_path):
    granule = tmp_path / "a.SAFE/GRANULE/L1C_T32TNR"
    layer(granule / "IMG_DATA/T32TNR_20230601T100031_B04.jp2", 3000, 10)
    flags = (np.indices((3, 16, 16))[1] == np.arange(3)[:, None, None]).astype(np.uint8)
    write_raster(granule / "QI_DATA/MSK_CLASSI_B00.jp2", flags, pixel_m=60)
    (tmp_path / "a.SAFE/MTD_MSIL1C.xml").write_text('<P><RADIO_ADD_OFFSET band_id="3">-1000</RADIO_ADD_OFFSET></P>')
    pixels, valid = seen(tmp_path, ("red",))
    assert (pixels[-1, -1, 0], valid[:24:6, 0].tolist()) == (pytest.approx(0.2), [False, False, True, True])


def test_a_window_of_coarser_bands_is_that_part_of_the_whole(tmp_path):
    root = write_safe(tmp_path)
    for name, metres in (("B11_20m", 20), ("B09_60m", 60)):
        layer(next(root.rglob(f"*{name}.tif")), noise(1, 1000, 9000, "uint16", 960 // metres), metres)
    with opened(*the_scene(root)) as scene:
        whole = scene.read().values
        for left, top, width, height in [(1, 5, 17, 30), (7, 11, 1, 1), (65, 83, 31, 13)]:
            part = scene.read(Box(left, top, width, height)).values
            assert np.array_equal(part, whole[:, top : top + height, left : left + width])


def band(name, common, **more):
    return {"eo:bands": [{"name": name, "common_name": common}], **more}


SCALED = {"raster:bands": [{"scale": 0.0001, "offset": -0.1, "nodata": 0}]}
ITEMS = {
    "1.0": ({}, {"a": band("x", "red", **SCALED), "b": band("y", "nir08", **SCALED)}, 1000),
    "1.1": (
        {},
        {
            key: {"bands": [{"eo:common_name": name}], "raster:scale": 1e-4}
            for key, name in [("a", "red"), ("b", "nir")]
        },
        0,
    ),
    "applied": ({"earthsearch:boa_offset_applied": True}, {"red": SCALED, "nir": SCALED}, 0),
    "baseline": (
        {"platform": "Sentinel-2A", "s2:processing_baseline": "05.09"},
        {"B04": band("B04", ""), "B08": band("B08", "")},
        1000,
    ),
}


@pytest.mark.parametrize("href", ["data/{}.tif", "https://example.invalid/x/{}.tif?token=1"])
@pytest.mark.parametrize("kind", ITEMS)
def test_a_stac_item_gives_bands_values_clouds_and_date(tmp_path, kind, href):
    properties, assets, shift = ITEMS[kind]
    assets = {**assets, "SCL": {}, "aot": {"roles": ["data"]}, "visual": band("TCI", "red")}
    for key, value in zip(assets, (1100 + shift, 4000 + shift, overcast(10, 4, 8), 7, 7), strict=True):
        layer(tmp_path / ("data" if href.startswith("data") else "") / f"{key}.tif", value, 10)
    assets = {key: {**asset, "href": href.format(key)} for key, asset in assets.items()}
    item = {
        "type": "Feature",
        "stac_version": "1.0.0",
        "properties": {"datetime": "2023-06-01T10:00:00Z", **properties},
    }
    (tmp_path / "scene.json").write_text(json.dumps({**item, "assets": assets}))
    for source in (tmp_path, tmp_path / "scene.json"):
        pixels, valid = seen(source, ("nir", "red"))
        assert (pixels[-1, -1].tolist(), valid.mean()) == (pytest.approx([0.4, 0.11], abs=1e-5), 0.75)
    with opened(*the_scene(tmp_path)) as scene:
        assert scene.days == (date(2023, 6, 1),)


def write_item(path, href):
    assets = {"red": {"href": href, **SCALED}}
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"type": "Feature", "stac_version": "1.0.0", "properties": {}, "assets": assets}))
    return path


@pytest.mark.parametrize("href", ["../{}/red.tif", "ROOT/{}/red.tif", "file://ROOT/{}/red.tif"])
def test_a_stac_item_leads_to_no_file_outside_its_folder(tmp_path, href):
    href, item = href.replace("ROOT", str(tmp_path)), tmp_path / "own/scene.json"
    inside, _ = (layer(tmp_path / folder / "red.tif", 1, 10) for folder in ("own/data", "other"))
    assert the_scene(write_item(item, href.format("own/data"))) == (inside, item)
    found = scenes.grouped([[write_item(item, href.format("other"))]])
    assert (found.scenes, "missing, such as red.tif" in found.skipped[0][1]) == ([], True)


@pytest.mark.parametrize("source", ["own", "own/scene.json"])
def test_a_standing_station_notices_a_change_to_a_stac_item_its_rasters_or_its_labels(tmp_path, source):
    labels, states = write_vectors(tmp_path / "fields.gpkg", FIELDS), []
    for change in (
        lambda: write_item(tmp_path / "own/scene.json", "red.tif"),
        lambda: layer(tmp_path / "own/red.tif", 1, 10),
        lambda: layer(tmp_path / "own/red.tif", 1, 20),
        lambda: write_item(tmp_path / "own/scene.json", "./red.tif"),
        lambda: labels.write_bytes(b""),
        lambda: None,
    ):
        change()
        states.append(folder_watch.state_of(tmp_path / source, labels).fingerprint)
    assert (len(set(states)), states[-1]) == (5, states[-2])


def test_mixed_products_get_the_bands_that_they_share_with_no_key(tmp_path):
    for write in WRITERS.values():
        write(tmp_path)
    labels = write_vectors(tmp_path / "fields.gpkg", FIELDS)
    config = configured(tmp_path, labels=labels)
    assert (config.data.bands, config.data.scale) == (list(SHARED), [0, 1])
    report = inspection.inspect(tmp_path)
    suggested = tomllib.loads(report["suggested_config"])["data"]
    assert (report["images"], report["skipped"], suggested["bands"]) == (4, [], list(SHARED))
    assert (suggested.get("period_days"), suggested["scale"]) == (None, [0, 1])
    series = configured(tmp_path, labels=labels, period_days=365)
    (item, *others) = catalogue.dealt_images(series)
    assert {other.files for other in others} == {item.files}
    pixels = item.example(Reader.of(series), series.classes)[0]
    assert pixels[-1, -1] / 65535 == pytest.approx(list(REFLECTANCES.values()), abs=3e-5)


def test_numbers_that_differ_between_sensors_are_spelled_out(tmp_path, caplog):
    landsat = write_landsat(tmp_path, 7)
    seen(write_safe(tmp_path), ("B04", "B03", "B8A"))
    seen(landsat, own=Sensor((1, 2, 3, 4, 5, 6)))
    assert not caplog.text
    seen(landsat, (4, 3, 2))
    assert "are nir, red, green" in caplog.text
    with pytest.raises(InputError, match=r'MTL.json has the bands \["blue", .*takes 3.*data.bands'):
        Reader(16).read(*the_scene(landsat))
    with pytest.raises(InputError, match=r"has no band called 'rededge1'. It names blue, green"):
        seen(landsat, ("rededge1",))


@pytest.mark.parametrize(
    ("kind", "lost", "phrase"),
    [
        ("landsat 8", "*_B4.*", r"lacks the file LC08\w+_SR_B4.TIF, which has its band 'red'. Download it"),
        ("landsat 8", "*QA_PIXEL*", r'lacks its quality layer LC08\w+_QA_PIXEL.TIF.*cloud_band = "none"'),
        ("landsat 7", "*_MTL.*", r"LE07\w+_MTL.xml .*it is missing.*Download it"),
        ("sentinel-2", "*_B04_10m*", r"lacks the file T32TNR_20230601T100031_B04_10m.jp2"),
        ("sentinel-2", "MTD_*", r"MTD_MSIL2A.xml .*it is missing"),
    ],
)
def test_a_missing_file_is_named_with_the_cure(tmp_path, kind, lost, phrase):
    next(WRITERS[kind](tmp_path).rglob(lost)).unlink()
    with pytest.raises(InputError, match=phrase):
        configured(tmp_path, labels=write_vectors(tmp_path / "fields.gpkg", FIELDS))


@pytest.mark.parametrize("content", ["", "<P><BOA_ADD_OFFSET>much</BOA_ADD_OFFSET></P>"])
def test_damaged_metadata_is_named(tmp_path, content):
    (write_safe(tmp_path) / "MTD_MSIL2A.xml").write_text(content)
    with pytest.raises(InputError, match=r"MTD_MSIL2A.xml cannot be read: it is damaged.*Download it again"):
        inspection.inspect(tmp_path)


def test_a_part_of_a_product_serves_a_model_that_needs_no_more(tmp_path):
    root = write_landsat(tmp_path, 8)
    for lost in ("*_B1.*", "*QA_PIXEL*"):
        next(root.glob(lost)).unlink()
    assert seen(root, clouds=Clouds("none"))[1].all()
    assert any("_SR_B1.TIF" in finding for finding in inspection.inspect(root)["findings"])


def test_a_file_that_is_picked_out_of_a_product_is_read_alone(tmp_path):
    band = next(write_safe(tmp_path).rglob("*B04_10m*"))
    assert the_scene(band) == (band,)


def test_a_product_is_open_only_while_its_chips_are_read(tmp_path):
    def open_bands():
        return [file.path for file in psutil.Process().open_files() if file.path.startswith(str(root))]

    root = write_safe(tmp_path)
    config = configured(root, labels=write_vectors(tmp_path / "fields.gpkg", FIELDS))
    share = Share(catalogue.dealt_images(config))
    assert open_bands() == []
    chip_scenes._read.cache_clear()
    share.train[0].raster()
    assert len(open_bands()) == 13
    assert len(list(SceneCodec.of(config).views(share, config.classes))) == len(share.train)
    assert open_bands() == []


def test_another_stations_cloud_band_leaves_a_products_own_in_force(tmp_path):
    root = write_landsat(tmp_path, 8)
    assert [seen(root, clouds=clouds)[1].mean() for clouds in (Clouds(3, (1,)), Clouds("none"))] == [0.75, 1]


def earlier_model(bands, scale):
    model, reader = painted.model(names=["crop", "wood", "sea"]), Reader(32, 3, bands, scale, ignores_products=True)
    model.scene_codec, model.task_name = replace(model.scene_codec, reader=reader), "segment"
    return model


def read_by(model, source):
    (files,) = predictions.scenes_at(model, source)
    return model.scene_codec.reader.convert(decoding.decode(*files), files[0])


@pytest.mark.parametrize("lost", ["nothing", "*_MTL.*", "*QA_PIXEL*"])
def test_a_model_of_an_earlier_release_reads_all_files_of_landsat_as_they_are_stored(tmp_path, lost):
    root, model = write_landsat(tmp_path, 8), earlier_model((4, 8, 9), (0, 65535))
    layer(root / f"{root.name}_B8.tif", 800, 15)
    layer(root / f"{root.name}_B11.tif", 1100, 30)
    for path in root.glob(lost):
        path.unlink()
    pixels, valid = read_by(model, root)
    assert (pixels[0, 0].tolist(), valid.sum()) == ([round(0.31 / 2.75e-5), 800, 1100], 64 * 64)
    report = evaluation.evaluate(model, tmp_path / "m", root, write_vectors(tmp_path / "fields.gpkg", FIELDS))
    assert (report["images"], report["findings"], report["unreadable"]) == (4, [], [])


def test_a_model_of_an_earlier_release_reads_a_safe_folder_as_it_is_stored(tmp_path):
    pixels, valid = read_by(earlier_model((4, 3, 2), (0, 65535)), write_safe(tmp_path))
    assert (pixels[0, 0].tolist(), valid.all()) == ([2100, 1800, 1500], True)


def test_a_model_of_an_earlier_release_keeps_the_tags_of_a_raster_beside_a_stac_item(tmp_path):
    write_raster(tmp_path / "red.tif", np.full((3, 8, 8), 3000, "uint16"), scales=[1e-4] * 3, offsets=[-0.2] * 3)
    write_item(tmp_path / "scene.json", "red.tif")
    assert read_by(earlier_model(None, (0, 1)), tmp_path)[0] / 65535 == pytest.approx(0.1, abs=1e-4)


@pytest.mark.slow
def test_a_model_of_sentinel_2_maps_and_scores_landsat(tmp_path):
    sentinel, landsat = write_safe(tmp_path / "one"), write_landsat(tmp_path / "other", 7)
    is_wood = np.arange(96) >= 48
    layer(next(sentinel.rglob("*B08_10m*")), 1000 + np.where(is_wood, 6000, 1000), 10)
    layer(next(landsat.glob("*_B4.*")), np.where(is_wood[::3], 0.8, 0.3) / 2.75e-5, 30)
    labels = write_vectors(tmp_path / "fields.gpkg", FIELDS)
    keys = ("task=segment", f"labels={labels}", f"bands={list(SHARED)}", "scale=1", "image_size=16", "chip_size=24")
    solved = ("model.frozen=true", "model.pretrained=false", "training.algorithm=fed3r", "training.rounds=1")
    config = small_config(sentinel, *(f"data.{key}" for key in keys), *solved, "stations.count=1")
    simulator.run(config, tmp_path / "run")
    model = load_model(tmp_path / "run")
    (written,) = maps.write_maps(model, landsat.parent, tmp_path / "maps").written
    with rasterio.open(written) as result:
        classes = result.read(1)
    assert (written.name, (classes[:8] == 255).all()) == (f"{landsat.name}.tif", True)
    assert np.mean(classes[8:] == is_wood[::3]) > 0.9
    assert (
        "256 labelled pixels are left out"
        in evaluation.evaluate(model, tmp_path / "run", landsat, labels)["findings"][0]
    )
