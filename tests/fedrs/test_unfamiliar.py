import logging
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image

import fedrs
from fedrs.predict import predictions
from fedrs.simulation import simulator
from tests.fedrs.test_predict import table
from tests.support import images
from tests.support.processes import small_config

EARLIER = Path(__file__).parents[1] / "releases" / "2" / "finished"
SOLVED = ("training.algorithm=fed3r", "model.frozen=true", "model.pretrained=false", "training.rounds=1")


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return images.write_folder(tmp_path_factory.mktemp("archive"), 60)


@pytest.fixture(scope="module")
def solved(archive, tmp_path_factory):
    simulator.run(small_config(archive, *SOLVED), folder := tmp_path_factory.mktemp("solved"))
    return fedrs.load_model(folder)


def cells(model, folder, out):
    predictions.write_table(model, folder, out)
    return [row["unfamiliar"] for row in table(out)]


def test_the_table_tells_new_scenes_of_the_classes_from_static(solved, tmp_path):
    known = cells(solved, images.write_folder(tmp_path / "known", 20, first=500), tmp_path / "known.csv")
    assert set(known) <= {"true", "false"}
    assert known.count("true") < 0.2 * len(known)
    (tmp_path / "static").mkdir()
    for seed in range(5):
        static = images.noise(3, 0, 255, np.uint8, seed=seed).transpose(1, 2, 0)
        Image.fromarray(static).save(tmp_path / "static" / f"{seed}.png")
    assert cells(solved, tmp_path / "static", tmp_path / "static.csv") == ["true"] * 5


def test_a_model_with_no_summary_leaves_the_column_empty_and_says_why(archive, tmp_path, caplog):
    earlier = fedrs.load_model(EARLIER)
    with caplog.at_level(logging.INFO):
        assert set(cells(earlier, archive / "Sea", tmp_path / "out.csv")) == {""}
    assert "cannot tell what is unfamiliar" in caplog.text


@pytest.fixture(scope="module")
def land(tmp_path_factory):
    """A scene of two covers with its labels, and another scene that has a magenta square in it."""
    folder, covers = tmp_path_factory.mktemp("land"), np.add.outer(*[np.arange(256) // 27] * 2) % 2

    def scene(name, seed, square=slice(0)):
        values = np.array([[190, 170, 60], [30, 60, 160]])[covers]
        values[square, square] = 250, 20, 250
        values = values + np.random.default_rng(seed).normal(0, 6, values.shape)
        return images.write_raster(folder / name, values.clip(1, 255).astype(np.uint8).transpose(2, 0, 1))

    labels = images.write_raster(folder / "cover.tif", covers[None].astype(np.uint8) + 1)
    return scene("known.tif", 0), labels, scene("new.tif", 1, slice(64, 128))


@pytest.mark.parametrize(
    "settings",
    [("data.task=segment", "model.name=pixels"), ("data.task=segment",), ("data.chip_size=8",)],
    ids=["pixels", "grid", "cells"],
)
def test_a_map_marks_new_cover_only_when_asked_and_leaves_the_rest_as_it_was(land, settings, tmp_path):
    known, labels, new = land
    legend = "data.legend.crop=1", "data.legend.water=2"
    simulator.run(small_config(known, *SOLVED, *settings, *legend, f"data.labels={labels}"), tmp_path / "run")
    maps = [fedrs.make_map(tmp_path / "run", new, tmp_path / f"{mark}.tif", unfamiliar=mark) for mark in (False, True)]
    with rasterio.open(maps[0]) as one, rasterio.open(maps[1]) as other:
        plain, marked, name = one.read(1), other.read(1), other.tags()["CLASS_3"]
    assert name == "unfamiliar" == table(tmp_path / "True.hectares.csv")[-1]["class"]
    assert (marked[72:120, 72:120] == 3).all()
    assert (marked[144:] == 3).mean() < 0.25
    assert ((marked == plain) | (marked == 3)).all()
    change = fedrs.change(*maps, tmp_path / "change.tif", min_confidence=0)
    assert change.unknown == pytest.approx((marked == 3).sum() / 100)


def test_a_map_is_refused_the_mark_by_a_model_with_no_summary(land, tmp_path):
    with pytest.raises(fedrs.InputError, match="cannot tell what is unfamiliar"):
        fedrs.make_map(EARLIER, land[0], tmp_path / "map.tif", unfamiliar=True)
