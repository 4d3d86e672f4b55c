"""Files that are far too large, or that say they are, are refused at once."""

import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import pytest
import rasterio

import fedrs
from fedrs.datasets import inspection
from fedrs.predict import maps, predictions
from fedrs_common import csv_files
from fedrs_common.config import layers
from fedrs_common.errors import InputError
from fedrs_common.imagery import partition
from fedrs_common.imagery.labels import catalogue
from tests.support import images
from tests.support.processes import small_config

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture(scope="module")
def model():
    return fedrs.load_model(Path(__file__).parents[1] / "releases" / "1" / "finished")


def hollow_file(path, size=2**31):
    with path.open("wb") as file:
        file.truncate(size)
    return path


def hollow_raster(path, side, count=3, **layout):
    size = {"width": side, "height": side, "count": count, "dtype": "uint8"}
    rasterio.open(path, "w", driver="GTiff", sparse_ok=True, bigtiff="yes", **size, **layout).close()
    return path


@contextmanager
def in_little_memory(megabytes=20):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()


def test_a_vast_table_is_refused(tmp_path):
    with in_little_memory(150), pytest.raises(InputError, match=r"labels\.csv is past a table's limit of 128 MiB"):
        catalogue.listing(hollow_file(tmp_path / "labels.csv"))
    (tmp_path / "labels.csv").write_bytes(b"\r" * (csv_files.MAX_LINES + 1))
    with pytest.raises(InputError, match="limit of 2,000,000 lines"):
        catalogue.listing(tmp_path / "labels.csv")


def test_predict_leaves_a_vast_file_at_its_out_as_it_is(model, scenes, tmp_path):
    with in_little_memory(), pytest.raises(InputError, match="is left as it is"):
        predictions.write_table(model, scenes, hollow_file(tmp_path / "out.csv"))


def test_a_vast_config_or_study_is_refused(processes, tmp_path):
    file = hollow_file(tmp_path / "vast.toml")
    processes.start("fedrs", "simulate", "--config", file, "--out", "out").rejects("vast.toml", "limit of 1 MiB")
    processes.start("fedrs", "bench", file, "--data", "sample", "--out", "out").rejects("vast.toml", "limit of 1 MiB")


@pytest.mark.parametrize(("value", "phrase"), [("[" * 5000, "too deeply"), ("1" * 5000, "not valid TOML")], ids="ab")
def test_toml_that_overwhelms_the_parser_is_refused(tmp_path, value, phrase):
    (tmp_path / "odd.toml").write_text(f"seed = {value}")
    with pytest.raises(InputError, match=phrase):
        layers.read(tmp_path / "odd.toml")


@pytest.mark.slow
def test_a_vast_raster_is_refused_or_skipped_by_every_reader(model, tmp_path, caplog):
    archive = images.write_even_folder(tmp_path / "archive", 5)
    vast = hollow_raster(archive / "Sea" / "vast.tif", 10**6)
    with in_little_memory():
        with pytest.raises(InputError, match="1000000 by 1000000, is past a map's limit of 40,000,000,000 pixels"):
            maps.write_map(model, vast, tmp_path / "map.tif", 16)
        with pytest.raises(InputError, match="past a scene's limit"):
            predictions.write_table(model, vast, tmp_path / "table.csv")
        assert [entry["path"] for entry in inspection.inspect(archive)["skipped"]] == [str(vast)]
        assert sum(map(len, partition.deal(small_config(archive)))) == 15
    assert "vast.tif cannot be read: at 1000000 by 1000000" in caplog.text
    assert [path.name for path in tmp_path.iterdir()] == ["archive"]


@pytest.mark.parametrize(
    ("side", "window", "layout", "phrase"),
    [
        (20_000, 1, {}, "100,000,000 windows. Give a larger --window"),
        (4096, 4096, {"count": 100}, "has 100 bands.*smaller --window"),
        (64, 16, {"tiled": True, "blockxsize": 20_000, "blockysize": 20_000}, "smaller tiles"),
    ],
)
def test_a_map_past_another_limit_is_refused(model, tmp_path, side, window, layout, phrase):
    with pytest.raises(InputError, match=phrase):
        maps.write_map(model, hollow_raster(tmp_path / "in.tif", side, **layout), tmp_path / "map.tif", window)
