import pytest

import fedrs
from tests.support import class_maps


@pytest.fixture
def here(tmp_path, monkeypatch):
    """The working folder, with map.tif, its truth.tif, and 90 labelled points in points.csv."""
    monkeypatch.chdir(tmp_path)
    truth, mapped = class_maps.landscape()
    mapped[:2] = 255
    class_maps.write_map(tmp_path / "truth.tif", truth)
    fedrs.sample(class_maps.write_map(tmp_path / "map.tif", mapped), "points.csv", count=90)
    class_maps.interpret(tmp_path / "points.csv", "truth.tif")
    return tmp_path
