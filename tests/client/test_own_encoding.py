"""The encoding of a station's own table."""

import pytest

from fedrs_client.own_config import OwnConfig
from fedrs_common.config import parse
from fedrs_common.errors import InputError
from fedrs_common.imagery.sensor import Sensor

PLANNED = parse({"data": {"classes": ["Las", "Łąka"], "image_size": 16, "encoding": "cp1251"}})


@pytest.mark.parametrize(("name", "problem"), [("cp1250", "no effect without --data"), ("hex", "is no text encoding")])
def test_an_encoding_that_cannot_be_used_is_an_error(name, problem):
    with pytest.raises(InputError, match=f"data.encoding.*{problem}"):
        OwnConfig.checked({"data": {"encoding": name}}, Sensor()).require_effect(PLANNED, has_own_images=False)


@pytest.mark.parametrize("settings", [{}, {"data": {"encoding": "cp1251"}, "stations": {"count": 10}}])
def test_a_station_with_no_table_is_not_troubled_by_the_federations_encoding(settings, caplog):
    OwnConfig.checked(settings, Sensor()).require_effect(PLANNED, has_own_images=False)
    assert not caplog.text
