import logging
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fedrs
from fedrs.predict import predictions
from fedrs.simulation import simulator
from tests.fedrs.test_predict import table
from tests.support import images
from tests.support.processes import small_config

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
    earlier = fedrs.load_model(Path(__file__).parents[1] / "releases" / "2" / "finished")
    with caplog.at_level(logging.INFO):
        assert set(cells(earlier, archive / "Sea", tmp_path / "out.csv")) == {""}
    assert "cannot tell what is unfamiliar" in caplog.text
