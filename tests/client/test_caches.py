"""Caches take in what was skipped once it can be read, and are never used when damaged."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from fedrs.simulation import simulator
from fedrs_client.store import images
from fedrs_client.store.scene_store import SceneStore
from fedrs_client.store.state_folder import StateFolder
from fedrs_common.imagery import decoding, holdout
from fedrs_common.imagery.patches import SceneCodec
from fedrs_common.protocol.plan import Plan
from fedrs_common.training import feature_store, incremental
from fedrs_server.store.traffic import Traffic
from tests.support.images import unreadable
from tests.support.processes import small_config

RELEASE_1 = Path(__file__).parents[1] / "releases" / "1"
PLAN = Plan.from_json((RELEASE_1 / "plan.json").read_text())


@pytest.fixture
def archive(scenes, tmp_path):
    return shutil.copytree(scenes, tmp_path / "archive")


@pytest.fixture
def start(archive, tmp_path, caplog):
    """Start a station on the archive as its own folder, and return all that it would train and score on."""
    config = small_config(archive)

    def started(state="state", run_id="ab"):
        caplog.clear()
        plan = PLAN.model_copy(update={"config": config, "run_id": run_id})
        source, folder = images.own_folder(archive, config, None), StateFolder(tmp_path / state, 0)
        with folder.claimed():
            return contents(folder.holdings(plan, source, None, lambda done: None))

    return started


def contents(holdings):
    return [(side.labels.tolist(), side.file.read_bytes()) for side in (holdings.train, holdings.held_out)]


def zero(file):
    file.write_bytes(bytes(file.stat().st_size))


def flip(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def cut(file):
    os.truncate(file, file.stat().st_size // 2)


def mislabel(file):
    index = json.loads(file.read_text())
    index["train"][0] += 1
    file.write_text(json.dumps(index))


def test_a_station_with_a_sound_cache_decodes_nothing(start, monkeypatch, caplog):
    first = start()
    holdout._scene_digest.cache_clear()
    monkeypatch.setattr(decoding, "decode", lambda path: pytest.fail(f"{path} is decoded"))
    assert start() == first
    assert not caplog.text


def test_a_skipped_image_is_named_at_every_start_and_taken_in_once_it_is_readable(start, archive, caplog):
    with unreadable(archive / "Forest" / "3.png"):
        for _ in range(2):
            assert sum(len(labels) for labels, _ in start()) == 59
            assert "3.png cannot be read" in caplog.text
    assert start() == start("fresh")


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        *((name, damage) for name in ("train", "examples.json") for damage in (zero, flip, cut)),
        ("held-out", flip),
        ("held-out", Path.unlink),
        ("examples.json", mislabel),
    ],
)
def test_a_damaged_cache_is_built_again_with_a_warning(start, tmp_path, caplog, name, damage):
    sound = start()
    damage(next(tmp_path.glob(f"state/examples/*/{name}")))
    assert start() == sound
    assert "is damaged, so it is built again" in caplog.text


def test_a_station_names_a_thin_split_of_its_own_folder_at_every_start(start, archive, caplog):
    for number in (number for number in range(20) if number != 4):
        (archive / "Sea" / f"{number}.png").unlink()
    for _ in range(2):
        start()
        assert "Every image of 'Sea'" in caplog.text


@pytest.fixture
def old_station(tmp_path):
    return shutil.copytree(RELEASE_1 / "halfway" / "stations" / "0", tmp_path / "old")


@pytest.mark.parametrize("damage", [None, zero, cut])
def test_what_release_1_cached_is_used_if_sound_and_else_built_again(old_station, caplog, damage):
    (cache,) = old_station.glob("examples/*")
    scene_codec, rows = SceneCodec.of(PLAN.config), (cache / "train").read_bytes()
    store, asked = SceneStore(old_station / "share", cache.name, scene_codec), []
    if damage:
        damage(cache / "train")

    def views(places):
        asked.append(places)
        return map(scene_codec.unpack, store.read(places))

    for _ in range(2):
        holdings = incremental.obtain(cache, PLAN, incremental.Images(len(store), views), None)
        assert holdings.train.file.read_bytes() == rows
    assert len(asked) == 1
    assert caplog.text.count("is damaged") == bool(damage)
    assert json.loads((cache / "examples.json").read_text())["format"] == 2


def test_the_coordinators_test_set_takes_in_a_skipped_image_and_survives_damage(scenes, archive, tmp_path, caplog):
    def run(out, rounds):
        config = small_config(scenes, f"data.test_path={archive}", f"training.rounds={rounds}")
        return simulator.run(config, tmp_path / out)

    with unreadable(archive / "Sea" / "1.png"):
        assert run("run", 1)["test_images"] == 59
    assert run("run", 2)["test_images"] == 60
    zero(next(tmp_path.glob("run/state/test-set/*/*/held-out")))
    run("run", 3)
    run("fresh", 3)
    assert "is damaged" in caplog.text
    last = [json.loads((tmp_path / out / "rounds.jsonl").read_text().splitlines()[-1]) for out in ("run", "fresh")]
    assert last[0]["test_loss"] == last[1]["test_loss"]


@pytest.mark.parametrize("damage", [zero, flip, cut, Path.unlink])
def test_a_simulation_mends_its_caches_and_receipts_and_counts_the_same_bytes(scenes, tmp_path, damage):
    simulator.run(small_config(scenes, "training.rounds=1"), tmp_path / "parts")
    damage(next(tmp_path.glob("parts/state/stations/0/examples/*/train")))
    damage(tmp_path / "parts" / "state" / "stations" / "1" / "received.json")
    parts, whole = (simulator.run(small_config(scenes), tmp_path / out) for out in ("parts", "whole"))
    assert (parts["weights_sha256"], parts["bytes"]) == (whole["weights_sha256"], whole["bytes"])


def test_a_simulation_takes_in_a_skipped_image(archive, scenes, tmp_path):
    def run(out, rounds):
        config = small_config(archive, f"data.test_path={scenes}", f"training.rounds={rounds}")
        return simulator.run(config, tmp_path / out)

    with unreadable(archive / "Sea" / "1.png"):
        assert run("parts", 1)["images"] == 59
    parts, whole = run("parts", 2), run("whole", 2)
    assert (parts["images"], parts["bytes"]["patches"]) == (60, whole["bytes"]["patches"])


class KilledError(Exception):
    pass


def test_a_simulation_that_is_killed_while_it_prepares_counts_the_same_bytes(scenes, tmp_path):
    def kill(activity):
        if activity.startswith("station 2:"):
            raise KilledError

    with pytest.raises(KilledError):
        simulator.run(small_config(scenes), tmp_path / "parts", on_activity=kill)
    parts, whole = (simulator.run(small_config(scenes), tmp_path / out) for out in ("parts", "whole"))
    assert parts["bytes"] == whole["bytes"]


def test_the_ledger_is_saved_as_often_for_many_stations_as_for_few(scenes, tmp_path, monkeypatch):
    saves, save = [], Traffic.save
    monkeypatch.setattr(Traffic, "save", lambda accounts: saves.append(count) or save(accounts))
    for count in (2, 24):
        config = small_config(scenes, f"stations.count={count}", "stations.per_round=2", "training.rounds=1")
        simulator.run(config, tmp_path / str(count))
    assert saves.count(24) == saves.count(2) > 0


PIXELS = np.arange(1, 61, dtype=np.uint8).reshape(5, 2, 2, 3)


def flattened(pixels, positions=None):
    return pixels.reshape(len(pixels), -1).astype(np.float32)


@pytest.mark.parametrize("damage", [zero, flip, cut])
def test_a_damaged_feature_is_encoded_again(tmp_path, caplog, damage):
    feature_store.remembering(flattened, tmp_path)(PIXELS, None)
    damage(next(tmp_path.iterdir()))
    np.testing.assert_array_equal(feature_store.remembering(flattened, tmp_path)(PIXELS, None), flattened(PIXELS))
    assert caplog.text.count("is damaged") == 1
    feature_store.remembering(lambda *_: pytest.fail("encoded again"), tmp_path)(PIXELS, None)


def test_the_features_of_release_1_are_used_unless_blank_or_cut_short(tmp_path, caplog):
    files = [tmp_path / hashlib.sha256(image.tobytes()).hexdigest()[:32] for image in PIXELS]
    for file, row in zip(files, -flattened(PIXELS), strict=True):
        file.write_bytes(row.tobytes())
    zero(files[0])
    cut(files[1])
    features = feature_store.remembering(flattened, tmp_path)(PIXELS, None)
    np.testing.assert_array_equal(features, flattened(PIXELS) * np.array([1, 1, -1, -1, -1])[:, None])
    assert caplog.text.count("is damaged") == 2
