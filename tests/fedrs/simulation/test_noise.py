"""`privacy.epsilon` shows in a simulation what noise will cost, for every kind of label."""

import numpy as np
import pytest
from PIL import Image

from fedrs.simulation import simulator
from fedrs_common.imagery import samples
from tests.support import images
from tests.support.processes import small_config

pytestmark = pytest.mark.slow
NOISED = ("training.algorithm=fed3r", "model.frozen=true", "training.rounds=1", "privacy.epsilon=8")


def halves(number):
    """A scene of two classes side by side, and their places in the list."""
    first, second = np.random.default_rng(number).choice(3, 2)
    left, right = (samples.scene(images.CLASSES[place], number, 32)[:, :16] for place in (first, second))
    return np.hstack([left, right]), first, second


def tagged(folder, numbers):
    rows = ["path,tags"]
    for number in numbers:
        pixels, *places = halves(number)
        Image.fromarray(pixels).save(folder / f"{number}.png")
        rows.append(f"{number}.png,{';'.join({images.CLASSES[place] for place in places})}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder / "labels.csv"


def masked(folder, numbers):
    (folder / "images").mkdir(), (folder / "masks").mkdir()
    for number in numbers:
        pixels, *places = halves(number)
        Image.fromarray(pixels).save(folder / "images" / f"{number}.png")
        Image.fromarray(np.tile(np.repeat(places, 16), (32, 1)).astype(np.uint8)).save(
            folder / "masks" / f"{number}.png"
        )
    return folder


LEGEND = [f"data.legend.{name}={code}" for code, name in enumerate(images.CLASSES)]


@pytest.mark.parametrize(
    ("write", "settings"), [(tagged, ["data.task=multilabel"]), (masked, ["data.task=segment", *LEGEND])]
)
def test_tags_and_masks_are_learnt_through_the_noise(tmp_path, write, settings):
    (tmp_path / "data").mkdir()
    summary = simulator.run(small_config(write(tmp_path / "data", range(450)), *NOISED, *settings), tmp_path / "run")
    low, high = summary["interval"]
    assert (summary["epsilon"], high > 0.7, low > 0.3) == (8, True, True)


def test_a_station_with_swapped_labels_is_screened_through_the_noise(tmp_path):
    for station in range(5):
        images.write_folder(tmp_path / "data" / str(station), 80, first=100 * station)
    for old, new in (("Sea", "was"), ("Forest", "Sea"), ("Desert", "Forest"), ("was", "Desert")):
        (tmp_path / "data" / "4" / old).rename(tmp_path / "data" / "4" / new)
    config = small_config(tmp_path / "data", *NOISED, "stations.count=5", "stations.partition=folders")
    assert list(simulator.run(config, tmp_path / "run")["left_out"]) == ["4"]
