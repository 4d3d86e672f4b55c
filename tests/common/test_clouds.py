"""What a band flags as cloud or shadow trains nothing, scores nothing and gets no class."""

import tomllib

import numpy as np
import pytest
from shapely import Point, box

from fedrs.datasets import inspection
from fedrs_client.own_config import OwnConfig
from fedrs_common.config import parse
from fedrs_common.errors import InputError
from fedrs_common.imagery import decoding
from fedrs_common.imagery.clouds import Clouds
from fedrs_common.imagery.labels import catalogue
from fedrs_common.imagery.reader import Reader
from fedrs_common.imagery.sensor import Sensor
from fedrs_common.tasks import UNLABELLED
from tests.support.images import noise, write_raster
from tests.support.labels import addresses, configured, painted, write_vectors


def flagged(path, flags, name=None, dtype="uint16", **profile):
    """A row of pixels with two bands, and then the flags."""
    values = np.array([[[500] * len(flags)], [[700] * len(flags)], [flags]], dtype)
    return write_raster(path, values, descriptions=[None, None, name], **profile)


def converted(path, clouds, **more):
    return Reader(16, 2, scale=(0, 1000), clouds=clouds, **more).convert(decoding.decode(path), path)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
@pytest.mark.parametrize(
    ("name", "clouds", "clear", "hidden"),
    [
        (None, Clouds(3), [0], [2, 4, 255]),
        (None, Clouds(3, (1,)), [0, 2], [1]),
        (None, Clouds(3, "fmask"), [0, 1, 3], [2, 4, 255]),
        ("Fmask", Clouds("fmask"), [64, 96, 192], [66, 68, 72, 255]),
        ("SCL", Clouds(3), [2, 4, 5, 6, 7, 11], [0, 1, 3, 8, 9, 10]),
        ("QA_PIXEL", Clouds("QA_PIXEL"), [21824, 21952, 30048], [1, 21762, 22280, 23888, 55052]),
        ("QA60", Clouds("QA60"), [0], [1024, 2048]),
    ],
)
def test_flags_become_nodata_and_their_band_is_not_the_models(tmp_path, dtype, name, clouds, clear, hidden):
    pixels, valid = converted(flagged(tmp_path / "a.tif", clear + hidden, name, dtype), clouds)
    assert valid[0].tolist() == [True] * len(clear) + [False] * len(hidden)
    assert pixels[0].tolist() == [[32768, 45874]] * len(clear) + [[0, 0]] * len(hidden)


def test_a_clear_sky_stays_clear_where_nodata_is_zero(tmp_path):
    assert converted(flagged(tmp_path / "a.tif", [0, 4], nodata=0), Clouds(3))[1].tolist() == [[True, False]]


@pytest.mark.parametrize(
    ("clouds", "more", "phrase"),
    [
        (Clouds(3), {}, "holds 1, which is cloud in some masks.*data.cloud_values"),
        (Clouds(8), {}, "has 3 bands, and no cloud band 8.*--cloud-band"),
        (Clouds("SCL"), {}, "no cloud band 'SCL'"),
        (Clouds(3, (1,)), {"bands": (1, 3)}, "Band 3 of .* flags its clouds"),
    ],
)
def test_a_doubtful_or_missing_band_names_the_file_and_the_key(tmp_path, clouds, more, phrase):
    with pytest.raises(InputError, match=phrase) as error:
        converted(flagged(tmp_path / "a.tif", [0, 1]), clouds, **more)
    assert "a.tif" in str(error.value)


@pytest.fixture
def overcast(tmp_path):
    """The first band flags the upper half."""
    flags = np.where(np.indices((1, 96, 96))[1] < 48, 4, 0).astype(np.uint8)
    return write_raster(tmp_path / "a.tif", np.concatenate([flags, addresses(96, 96)]))


def test_labelled_pixels_under_cloud_are_on_neither_side(tmp_path, overcast):
    labels = write_vectors(tmp_path / "a.gpkg", [("crop", box(0, 0, 40, 96)), ("wood", box(40, 0, 96, 96))])
    config = configured(overcast, labels=labels, cloud_band=1, test_path=overcast)
    found = catalogue.listing_for(overcast, config)
    assert (config.data.channels, dict(found.pixels)) == (3, {"crop": 48 * 40, "wood": 48 * 56})
    assert np.array_equal(painted(found.items, config, (96, 96)) == UNLABELLED, np.indices((96, 96))[0] < 48)


def test_a_stations_own_band_takes_its_points_under_cloud_out(tmp_path, overcast):
    points = [("crop", Point(20, 45)), ("crop", Point(20, 70)), ("wood", Point(70, 70))]
    federation = parse({"data": {"classes": ["crop", "wood"], "image_size": 16, "cloud_band": 8, "cloud_values": [1]}})
    own = OwnConfig.checked({"data": {"cloud_band": 1}}, Sensor(), write_vectors(tmp_path / "a.gpkg", points))
    own.require_effect(federation, has_own_images=True)
    items = catalogue.images(overcast, own.labelling(federation))
    reader = Reader.of(federation, own.sensor(federation))
    assert [item.example(reader, federation.classes)[0][8, 8].tolist() for item in items] == [
        [70, 20, 255],
        [70, 70, 255],
    ]


def test_only_a_reader_with_clouds_or_periods_gets_another_name():
    plain = {"size": 16, "band_count": 3, "bands": None, "scale": None, "release": 2}
    assert Reader(16).settings() == plain
    assert Reader(16, own=Sensor((1, 2, 3))).settings()["own"] == {"bands": (1, 2, 3), "scale": None, "nodata": None}
    others = [
        {"clouds": Clouds(4)},
        {"clouds": Clouds(4, (1,))},
        {"own": Sensor(clouds=Clouds(4))},
        {"period_days": 365},
    ]
    assert len({repr(Reader(16, **fields).settings()) for fields in [{}, *others]}) == 5


@pytest.mark.parametrize(
    ("flag", "added", "keys"),
    [
        (4, 5000, {"bands": [1, 2, 3], "cloud_band": 4, "cloud_values": "fmask", "scale": [0, 1000]}),
        (1, 5000, {"bands": [1, 2, 3], "cloud_band": 4, "cloud_values": [1, 255], "scale": [0, 1000]}),
        (4, -200, {"bands": [1, 2, 3, 4], "cloud_band": None}),
    ],
)
def test_inspect_suggests_a_band_whose_flags_lie_on_bright_pixels(tmp_path, flag, added, keys):
    is_flagged = np.indices((1, 32, 32))[1] < 8
    values = np.concatenate([noise(3, 200, 990, "int16") + added * is_flagged, flag * is_flagged]).astype(np.int16)
    report = inspection.inspect(write_raster(tmp_path / "a.tif", values))
    suggested = tomllib.loads(report["suggested_config"])["data"]
    assert {key: suggested.get(key) for key in keys} == keys
    assert any("Band 4 looks like flags of cloud" in finding for finding in report["findings"]) == (added > 0)
