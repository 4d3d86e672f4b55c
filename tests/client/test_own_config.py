import pytest

from fedrs_client.own_config import OwnConfig
from fedrs_common.config import parse
from fedrs_common.errors import InputError
from fedrs_common.imagery.sensor import Sensor

PLANNED = parse({"data": {"classes": ["a", "b"], "bands": [4, 3, 2], "scale": 3000}, "stations": {"count": 2}})


def test_a_flag_wins_over_the_file_and_the_file_over_the_federation():
    own = OwnConfig.checked({"data": {"bands": [1, 2, 3], "scale": [0, 3000], "nodata": 0}}, Sensor(bands=(3, 2, 1)))
    assert own.sensor(PLANNED) == Sensor(bands=(3, 2, 1), nodata=(0,))


@pytest.mark.parametrize(
    ("settings", "has_own_images", "phrase"),
    [
        ({"data": {"band": [1]}}, True, "Did you mean 'data.bands'"),
        ({"bands": [1]}, True, "Did you mean 'data.bands'"),
        ({"data": {"scale": [9, 0]}}, True, "the lowest value and then the highest"),
        ({"data": {"path": "mine"}}, True, "data.path would have no effect.*--data"),
        ({"data": {"mean": [0.5] * 3, "std": [0.1] * 3}}, True, "data.mean would have no effect"),
        ({"training": {"lr": 0.5}}, True, "training.lr would have no effect"),
        ({"algorithm": {"mu": 0.5}}, True, "algorithm.mu would have no effect"),
        ({"seed": 3}, True, "seed would have no effect"),
        ({"data": {"nodata": 0}}, False, "data.nodata would have no effect without --data"),
        ({"data": {"aliases": {"x": "a"}}}, False, "data.aliases would have no effect without --data"),
    ],
)
def test_a_key_that_would_have_no_effect_is_an_error(settings, has_own_images, phrase):
    with pytest.raises(InputError, match=phrase):
        OwnConfig.checked(settings, Sensor()).require_effect(PLANNED, has_own_images=has_own_images)


def test_a_copy_of_the_federations_config_may_be_stale_and_that_is_named(caplog):
    settings = PLANNED.model_dump(exclude_none=True)
    settings["training"]["rounds"] = 99
    OwnConfig.checked(settings, Sensor()).require_effect(PLANNED, has_own_images=False)
    assert not caplog.text
    settings["training"]["lr"] = 0.5
    OwnConfig.checked(settings, Sensor()).require_effect(PLANNED, has_own_images=False)
    assert "training.lr would have no effect" in caplog.text


def test_a_station_that_says_nothing_reads_by_the_plan():
    own = OwnConfig.checked({}, Sensor())
    assert (own.labelling(PLANNED), own.sensor(PLANNED)) == (PLANNED, Sensor())


def test_only_a_stations_own_file_names_its_data_server():
    settings = {"network": {"data_server": "near:7601"}}
    assert OwnConfig.checked(settings, Sensor()).data_server == "near:7601"
    assert OwnConfig.checked(settings | {"stations": {"count": 2}}, Sensor()).data_server is None
