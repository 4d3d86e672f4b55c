"""A change to a station's images costs only the images that are new. The real encoder's inputs are counted."""

import os
import shutil
from typing import NamedTuple

import numpy as np
import pytest
import torch

from fedrs.simulation import simulator
from fedrs_client.store import images
from fedrs_client.store.state_folder import StateFolder
from fedrs_common.imagery import decoding
from fedrs_common.models import network
from fedrs_common.protocol.plan import Plan
from fedrs_common.tensors import sha256
from fedrs_common.training import features, initial_model, origins
from tests.client.test_caches import cut, flip, zero
from tests.support.images import CLASSES, write_folder
from tests.support.processes import small_config


def training_digest(source, classes):
    """From decoding every image, with no cache."""
    seen = [view for view in source.views(range(source.images)) if not view.held_out]
    return origins.digest(map(origins.content_of, seen), (view.label for view in seen), classes)


class Started(NamedTuple):
    encoded: int
    decoded: int
    labels: list
    rows: np.ndarray
    digest: str


class StoppedError(Exception):
    pass


def stop(done):
    raise StoppedError


@pytest.fixture
def archive(scenes, tmp_path):
    return shutil.copytree(scenes, tmp_path / "archive")


@pytest.fixture
def given(monkeypatch):
    """The size of each batch that reaches a backbone."""
    sizes, real = [], features.encoder

    def counting(*arguments):
        encode = real(*arguments)
        return lambda pixels, positions: sizes.append(len(pixels)) or encode(pixels, positions)

    monkeypatch.setattr(features, "encoder", counting)
    return sizes


@pytest.fixture
def start(archive, tiny_mae, tmp_path, given, monkeypatch):
    decoded, decode = [], decoding.decode
    monkeypatch.setattr(decoding, "decode", lambda path: decoded.append(path) or decode(path))
    masked = ("model.name=mae", f"model.weights={tiny_mae}", "data.image_size=64", "patches.mask_ratio=0.5")

    def started(*settings, state="state", classes=CLASSES, progress=lambda done: None):
        config = small_config(None, f"data.classes={classes}", *masked, *settings)
        model = initial_model.build(config)
        backbone = sha256(network.arrays_of(model.frozen))
        plan = Plan(
            run_id="ab",
            config=config,
            blueprint=model.blueprint,
            width=model.width,
            backbone_sha256=backbone,
        )
        for counter in (given, decoded):
            counter.clear()
        source, folder = images.own_folder(archive, config, None), StateFolder(tmp_path / state, 0)
        with folder.claimed():
            encode = features.encoder(model.frozen, model.blueprint, torch.device("cpu"))
            holdings = folder.holdings(plan, source, encode, progress)
        sides, costs = (holdings.train, holdings.held_out), (sum(given), len(decoded))
        assert holdings.training_digest == training_digest(source, classes)
        rows = np.concatenate([side.inputs() for side in sides])
        return Started(*costs, [side.labels.tolist() for side in sides], rows, holdings.training_digest)

    return started


def assert_alike(updated, fresh):
    assert (updated.labels, updated.digest) == (fresh.labels, fresh.digest)
    np.testing.assert_allclose(updated.rows, fresh.rows, atol=1e-5)


def add(archive):
    write_folder(archive, 2, first=500)


def remove(archive):
    (archive / "Sea" / "0.png").unlink()


def rename(archive):
    (archive / "Sea" / "0.png").rename(archive / "Sea" / "other.png")


def relabel(archive):
    (archive / "Sea" / "0.png").rename(archive / "Forest" / "other.png")


def touch(archive):
    os.utime(archive / "Sea" / "0.png", (1, 1))


def overwrite(archive):
    write_folder(archive, 1, ["Sea"], size=40)


def remove_held_out(archive):
    (archive / "Sea" / "4.png").unlink()


@pytest.mark.parametrize(
    ("change", "encoded", "decoded"),
    [(add, 6, 6), (remove, 0, 0), (rename, 0, 1), (relabel, 0, 1), (touch, 0, 1), (overwrite, 1, 1)],
)
def test_a_change_costs_only_its_own_images(start, archive, change, encoded, decoded):
    assert start()[:2] == (60, 60)
    change(archive)
    updated = start()
    assert updated[:2] == (encoded, decoded)
    assert_alike(updated, start(state="fresh"))
    assert start()[:2] == (0, 0)


def test_a_new_class_costs_only_its_own_images_although_every_label_moves(start, archive):
    start()
    write_folder(archive, 5, ["Highway"])
    classes = ["Highway", *CLASSES]
    updated = start(classes=classes)
    assert updated[:2] == (5, 5)
    assert_alike(updated, start(state="fresh", classes=classes))


@pytest.mark.parametrize(
    ("setting", "encoded", "decoded"),
    [
        ("training.algorithm=fed3r", 0, 0),
        ("data.test_fraction=0.5", 0, 60),
        ("seed=1", 60, 60),
        ("patches.mask_ratio=0.75", 60, 60),
        ("patches.quality=50", 60, 60),
        ("model.features=cls+mean", 60, 60),
    ],
)
def test_another_run_reuses_what_is_encoded_alike_and_nothing_else(start, setting, encoded, decoded):
    start()
    other = start(setting)
    assert other[:2] == (encoded, decoded)
    assert_alike(other, start(setting, state="fresh"))


def test_a_file_that_replaces_another_of_its_size_and_time_is_noticed(start, archive):
    first, second = archive / "Sea" / "0.png", archive / "Forest" / "0.png"
    for file in (first, second):
        os.truncate(file, 10_000)
        os.utime(file, (1, 1))
    start()
    state = images.own_folder_state(archive)
    first.rename(archive / "aside")
    second.rename(first)
    (archive / "aside").rename(second)
    updated = start()
    assert updated[:2] == (0, 2)
    assert_alike(updated, start(state="fresh"))
    assert images.own_folder_state(archive) != state


def test_the_disk_holds_only_the_images_that_are_there(start, archive, tmp_path):
    start()
    shutil.rmtree(archive / "Sea")
    rows = start().rows
    (cache,) = (tmp_path / "state" / "examples").iterdir()
    assert len(rows) == 40
    assert sum((cache / name).stat().st_size for name in ("train", "held-out")) == rows.nbytes


def test_a_station_that_is_stopped_while_it_updates_loses_no_earlier_features(start, archive, tmp_path):
    start()
    add(archive)
    for _ in range(3):
        with pytest.raises(StoppedError):
            start(progress=stop)
    assert len(list((tmp_path / "state" / "examples").iterdir())) == 2
    assert start().encoded == 6


@pytest.mark.parametrize("damage", [zero, flip, cut])
@pytest.mark.parametrize("name", ["train", "examples.json", "origins.json"])
def test_nothing_is_taken_over_from_a_damaged_cache(start, archive, tmp_path, caplog, name, damage):
    start()
    damage(next(tmp_path.glob(f"state/examples/*/{name}")))
    add(archive)
    updated = start()
    assert updated.encoded == 66
    assert "is damaged" in caplog.text
    np.testing.assert_array_equal(updated.rows, start(state="fresh").rows)


@pytest.mark.parametrize(
    ("change", "matters"),
    [(add, 1), (remove, 1), (relabel, 1), (overwrite, 1), (rename, 0), (touch, 0), (remove_held_out, 0)],
)
def test_the_state_follows_the_files_and_the_digest_only_the_training_images(archive, change, matters):
    def digest(classes):
        config = small_config(None, f"data.classes={classes}")
        return training_digest(images.own_folder(archive, config, None), classes)

    state, before = images.own_folder_state(archive), digest(CLASSES)
    (archive / "Sea" / ".DS_Store").touch()
    assert images.own_folder_state(archive) == state
    change(archive)
    assert images.own_folder_state(archive) != state
    assert (digest(["Highway", *CLASSES]) != before) == matters


def test_a_table_has_a_state_even_while_it_is_missing_and_no_image_is_opened(archive, monkeypatch):
    monkeypatch.setattr(decoding, "decode", lambda path: pytest.fail(f"{path} is decoded"))
    table = archive / "labels.csv"
    states = {images.own_folder_state(table)}
    for label in ("Sea", "Forest", "Sea"):
        table.write_text(f"path,label\nSea/0.png,{label}\n")
        states.add(images.own_folder_state(table))
    touch(archive)
    assert len({*states, images.own_folder_state(table)}) == 4


def test_a_dealt_share_and_a_test_set_encode_only_their_new_images(archive, given, tmp_path):
    settings = ("model.frozen=true", "stations.count=1", f"data.test_path={archive}")
    simulator.run(small_config(archive, *settings, "training.rounds=1"), tmp_path / "run")
    assert sum(given) == 60 + 60
    given.clear()
    add(archive)
    summary = simulator.run(small_config(archive, *settings), tmp_path / "run")
    assert (sum(given), summary["images"], summary["test_images"]) == (6 + 6, 66, 66)
