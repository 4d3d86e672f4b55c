"""An image's side follows from the seed and its own values."""

import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from fedrs.datasets import inspection
from fedrs.simulation import simulator
from fedrs_client.store.images import own_folder
from fedrs_client.store.state_folder import StateFolder
from fedrs_common.dataset import test_sets
from fedrs_common.errors import InputError
from fedrs_common.features.sources import already_split
from fedrs_common.imagery import decoding, holdout, partition
from fedrs_common.protocol.plan import Plan
from tests.support import images
from tests.support.processes import small_config


@pytest.fixture
def archive(scenes, tmp_path):
    return shutil.copytree(scenes, tmp_path / "archive")


@pytest.fixture
def decoded(monkeypatch):
    """The files that are decoded from here on."""
    paths, decode = [], decoding.decode
    monkeypatch.setattr(decoding, "decode", lambda path: paths.append(path) or decode(path))
    return paths


def sides(folder, *assignments):
    """For each image's values, the sides on which it is."""
    found = {}
    for share in partition.deal(small_config(folder, *assignments)):
        for side, items in (("train", share.train), ("test", share.held_out)):
            for item in items:
                found.setdefault(decoding.decode(item.path).values.tobytes(), set()).add(side)
    return found


def write_noise(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (16, 16, 3), np.uint8)).save(path)


def test_the_rule_is_the_one_that_stored_runs_were_split_by():
    values = np.arange(24, dtype=np.uint8).reshape(3, 2, 4)
    content = holdout.digest(values)
    assert content.hex() == "6dc8d3d4d768b764e11e3dadfc91c2367379c701b03d649ad326235dae4e52da"
    assert [holdout.draw(content, seed) for seed in (0, 1)] == [0.39570871541608765, 0.8809993359659551]
    deep = "70a3794cb36d175c7f543c3d0a0ee8b4279a8a5824b1c38fb98228ef99cbd65f"
    assert holdout.digest(values.astype("<u2")).hex() == holdout.digest(values.astype(">u2")).hex() == deep
    assert holdout.digest(values.reshape(3, 4, 2)) != content != holdout.digest(values.view(np.int8))


def test_a_files_side_is_pinned(tmp_path):
    for level in range(12):
        Image.new("RGB", (4, 2), (level, 0, 255)).save(tmp_path / f"{level}.png")
    draws = [holdout.draw(holdout.identity((tmp_path / f"{level}.png",), "").content, 0) for level in range(12)]
    assert [level for level in range(12) if draws[level] < 0.3] == [1, 2]


def test_the_fraction_is_met_on_average():
    draws = np.array([holdout.draw(holdout.digest(np.array([number])), 0) for number in range(10_000)])
    assert [np.mean(draws < fraction) for fraction in (0.2, 0.5)] == pytest.approx([0.2, 0.5], abs=0.015)


def add(archive):
    images.write_folder(archive, 1, first=500)


def remove(archive):
    for name in images.CLASSES:
        (archive / name / "0.png").unlink()


def rename(archive):
    for file in list(archive.glob("*/*")):
        file.rename(file.with_stem(f"{99 - int(file.stem)}-scene"))
    (archive / "Sea").rename(archive / "Bay")


def relabel(archive):
    for file in list(archive.glob("Sea/1*")):
        file.rename(archive / "Forest" / f"sea-{file.name}")


def encode_again(archive):
    for number, file in enumerate(sorted(archive.glob("*/*"))):
        with Image.open(file) as image:
            if number % 4:
                image.save(file.with_suffix((".bmp", ".tif", ".webp")[number % 4 - 1]), lossless=True)
            else:
                images.write_raster(file.with_suffix(".tif"), np.asarray(image).transpose(2, 0, 1))
        file.unlink()


def copy(archive):
    shutil.copytree(archive / "Sea", archive / "Forest" / "copies")


@pytest.mark.slow
@pytest.mark.parametrize("change", [add, remove, rename, relabel, encode_again, copy])
def test_no_change_to_an_archive_moves_an_image_across_the_split(archive, change):
    before = sides(archive)
    change(archive)
    after = sides(archive)
    assert len(before.keys() & after.keys()) >= 57
    assert all(after[values] == before[values] for values in before.keys() & after.keys())


def test_one_more_image_changes_a_limited_choice_by_one_image_at_most(archive):
    before = sides(archive, "data.limit_per_class=10")
    images.write_folder(archive, 1, ["Sea"], first=500)
    assert len(before.keys() - sides(archive, "data.limit_per_class=10").keys()) <= 1


@pytest.mark.slow
def test_accuracy_on_noise_stays_near_chance_when_an_image_is_added_and_the_run_resumed(tmp_path):
    for number in range(300):
        write_noise(tmp_path / "noise" / f"class-{number % 5}" / f"{number}.png", number)
    learns = ("data.image_size=16", "data.test_fraction=0.5", "stations.count=1", "training.optimizer=adam")
    learns += ("training.lr=0.002", "training.epochs=8")

    def accuracy(rounds):
        config = small_config(tmp_path / "noise", *learns, f"training.rounds={rounds}")
        return simulator.run(config, tmp_path / "run")["accuracy"]

    assert accuracy(4) < 0.3
    for number in range(5):
        write_noise(tmp_path / "noise" / f"class-{number}" / "0-new.png", 1000 + number)
    assert accuracy(5) < 0.3


def test_each_file_is_decoded_once_until_it_changes(archive, decoded):
    config = small_config(archive)
    decoded.clear()
    assert partition.deal(config) == partition.deal(config)
    assert Counter(Counter(decoded).values()) == {1: 60}
    decoded.clear()
    write_noise(archive / "Sea" / "0.png", 0)
    partition.deal(config)
    assert decoded == [archive / "Sea" / "0.png"]


def test_a_station_decodes_a_file_for_its_side_only_once_over_restarts_and_runs(archive, decoded, tmp_path):
    config = small_config(archive)

    def started(run_id):
        holdout.identity.cache_clear()
        decoded.clear()
        with StateFolder(tmp_path / "state", 0).trained(Plan.model_construct(run_id=run_id, config=config)) as trained:
            return own_folder(archive, config, None, trained), len(decoded)

    source, at_first = started("a")
    assert (at_first, started("a")[1], started("b")[1]) == (60, 0, 0)
    assert Counter(view.held_out for view in source.views(range(60))) == {False: 48, True: 12}
    write_noise(archive / "Sea" / "0.png", 0)
    assert started("b")[1] == 1


def test_with_a_test_set_elsewhere_only_the_chosen_images_are_decoded(archive, scenes, decoded):
    config = small_config(archive, f"data.test_path={scenes}", "data.limit_per_class=9")
    decoded.clear()
    assert [(len(share.train), len(share.held_out)) for share in partition.deal(config)] == [(9, 0)] * 3
    assert len(decoded) == 27


def test_a_stations_own_folder_is_split_as_a_dealt_one(archive):
    config = small_config(archive, "stations.count=1", "data.limit_per_class=15")
    (share,) = partition.deal(config)
    own, dealt = own_folder(archive, config, None), already_split(share, config)
    for held_out in (False, True):
        first, second = ([v.pixels for v in s.views(range(45)) if v.held_out == held_out] for s in (own, dealt))
        np.testing.assert_array_equal(np.stack(first), np.stack(second))


def keep(archive, name, *numbers):
    for file in list((archive / name).iterdir()):
        if int(file.stem) not in numbers:
            file.unlink()


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["iid", "dirichlet", "ds1"])
def test_a_class_that_is_all_held_out_is_named_and_still_scored(archive, tmp_path, caplog, scheme):
    keep(archive, "Forest", 4, 9)
    summary = simulator.run(small_config(archive, f"stations.partition={scheme}"), tmp_path / "run")
    assert "Every image of 'Forest'" in caplog.text
    assert (summary["train_images"], summary["test_images"]) == (32, 10)


@pytest.mark.slow
def test_an_archive_with_nothing_held_out_is_named_and_trains_unscored(archive, tmp_path, caplog):
    for name in images.CLASSES:
        keep(archive, name, 0, 1)
    summary = simulator.run(small_config(archive), tmp_path / "run")
    assert f"No image of {archive} is held out" in caplog.text
    assert (summary["outcome"], summary["accuracy"]) == ("finished", None)


def test_an_archive_that_is_all_held_out_is_refused(archive):
    for name in images.CLASSES:
        keep(archive, name, 4)
    with pytest.raises(InputError, match=r"nothing to train on.*lower data\.test_fraction"):
        partition.deal(small_config(archive))


def test_the_folders_that_partition_writes_of_a_thin_archive_can_be_run(archive, processes):
    keep(archive, "Forest", 4)
    processes.start("fedrs", "partition", archive, "--scheme", "iid", "--stations", 2, "--out", "out").succeeds()
    small = ("--set", "training.rounds=1", "--set", "data.image_size=16")
    processes.start("fedrs", "simulate", "--config", "out/config.toml", "--out", "run", *small).succeeds()


def test_inspect_warns_of_an_image_on_both_sides_of_a_ready_made_split(tmp_path, caplog):
    images.write_folder(tmp_path / "train", 2)
    images.write_folder(tmp_path / "test", 1, first=2)
    inspection.inspect(tmp_path)
    assert not caplog.text
    shutil.copy(tmp_path / "train" / "Sea" / "0.png", tmp_path / "test" / "Sea" / "twin.png")
    inspection.inspect(tmp_path)
    assert "both sides" in caplog.text
    assert "twin.png" in caplog.text
    assert len(test_sets.images(small_config(tmp_path), tmp_path)) == 4
