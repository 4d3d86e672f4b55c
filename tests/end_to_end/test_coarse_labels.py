"""Stations whose labels join classes in different ways make one model of the fine classes, and each gets its own."""

import json

import numpy as np
import pytest
from PIL import Image

from fedrs.simulation import simulator
from fedrs_common.errors import InputError
from fedrs_common.imagery import samples
from fedrs_common.training import model_file
from fedrs_server.run.failures import RunFailedError
from tests.support import images
from tests.support.labels import write_pair
from tests.support.processes import EXACT, small_config, wait_until

SOLVED = ("training.algorithm=fed3r", "model.frozen=true", "training.rounds=1", f"data.classes={images.CLASSES}")
LISTS = {"land": ["Forest", "Desert"], "cool": ["Forest", "Sea"]}
ALIASES = [f"data.aliases.{label}={classes}" for label, classes in LISTS.items()]


def archive(folder, label, first, per_class=12):
    """Write the three classes, with those of a coarse label in one folder."""
    images.write_folder(folder, per_class, first=first)
    for name in LISTS.get(label, []):
        (folder / label).mkdir(exist_ok=True)
        (folder / name).rename(folder / label / name)
    return folder


def simulated(tmp_path, labels, *settings, per_class=12):
    for station, label in enumerate(labels):
        archive(tmp_path / "data" / str(station), label, 1000 * station, per_class)
    test = images.write_folder(tmp_path / "test", 10, first=50_000)
    common = f"stations.count={len(labels)}", "stations.partition=folders", f"data.test_path={test}"
    return simulator.run(small_config(tmp_path / "data", *SOLVED, *ALIASES, *common, *settings), tmp_path / "run")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labels", "settings", "per_class"),
    [(["land", "cool"], ["algorithm.rounded=true"], 12), (["land", "cool"], ["privacy.epsilon=8"], 80)],
    ids=["exact", "noise"],
)
def test_a_class_that_no_station_has_labelled_by_itself_is_learnt(tmp_path, labels, settings, per_class):
    summary = simulated(tmp_path, labels, *settings, per_class=per_class)
    assert (summary["accuracy"] > 0.8, summary["rounds"], summary["left_out"]) == (True, 2, {})


@pytest.mark.parametrize(
    ("labels", "settings", "said"),
    [
        (["land", "land"], [], "No station's labels tell 'Desert' from 'Forest'"),
        (["land", "land", "land", "cool"], ["privacy.secure_aggregation=true"], "those of stations 3 have no more"),
    ],
)
def test_labels_that_cannot_give_a_model_are_named_before_any_statistics(tmp_path, labels, settings, said):
    with pytest.raises(RunFailedError, match=said):
        simulated(tmp_path, labels, *settings, per_class=2)
    assert not list((tmp_path / "run").rglob("contributions/*"))


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("data.aliases.wet=['Sea', 'Lake']", "maps 'wet' to 'Lake', which is not in data.classes"),
        ("data.aliases.sea=['Desert', 'Forest']", "'sea', which is a class"),
        ("training.algorithm=fedavg", "only fed3r"),
        ("data.task=multilabel", "a tag cannot have"),
    ],
)
def test_a_list_that_cannot_be_meant_is_refused(setting, said):
    with pytest.raises(InputError, match=said):
        small_config(None, *SOLVED, *ALIASES, setting)


def test_a_class_under_two_labels_of_one_station_is_refused(tmp_path):
    images.write_folder(archive(tmp_path / "data", "land", 0), 3, ["Forest"], first=99)
    with pytest.raises(InputError, match="the labels 'Forest' and 'land' can both mean 'Forest'"):
        simulator.run(small_config(tmp_path / "data", *SOLVED, *ALIASES, "stations.count=1"), tmp_path / "run")


def test_a_data_server_tells_each_station_of_its_coarse_labels(federation, tmp_path):
    for station, label in enumerate(["land", "cool", ""]):
        archive(tmp_path / "data" / str(station), label, 1000 * station)
    fed = federation(*SOLVED, *ALIASES, "stations.partition=folders", data=tmp_path / "data")
    summary = fed.run_to_the_end()
    assert (summary["accuracy"] > 0.8, list(summary["station_accuracy"])) == (True, ["2"])
    assert model_file.read(fed.home / "stations/1/own-model.safetensors").blueprint.classes == ("Desert", "cool")


def test_a_standing_station_brings_its_own_list_and_gets_a_model_in_its_own_classes(federation, tmp_path):
    fed = federation(*SOLVED, *EXACT, "stations.schedule=standing", "stations.count=2", data=None)
    (fed.home / "bad.toml").write_text(f"[data.aliases]\nland = {LISTS['land']}\ncool = {LISTS['cool']}")
    coordinator, folders = (
        fed.coordinator(),
        [archive(tmp_path / label, label, 1000 * n) for n, label in enumerate(LISTS)],
    )
    fed.station(0, "--data", folders[0], "--config", fed.home / "bad.toml").rejects("can both mean 'Forest'")
    for station, label in enumerate(LISTS):
        (fed.home / f"{label}.toml").write_text(f"[data.aliases]\n{label} = {LISTS[label]}")
        fed.station(station, "--data", folders[station], "--config", fed.home / f"{label}.toml")
    state = fed.home / "stations" / "0"
    wait_until(lambda: (state / "report.html").exists() or not coordinator.alive, "the report")

    def evaluated(model, folder):
        said = fed.start("fedrs", "evaluate", model, folder, "--json").succeeds()
        found = json.loads(said[said.index("{") :])
        return [each["name"] for each in found["classes"]], found["accuracy"] > 0.8

    assert evaluated(state, images.write_folder(tmp_path / "fine", 10, first=7000)) == (images.CLASSES, True)
    assert evaluated(state / "own-model.safetensors", archive(tmp_path / "new", "land", 7000)) == (
        ["land", "Sea"],
        True,
    )
    page = (state / "report.html").read_text()
    assert all(
        part in page for part in ('id="own"', 'id="alone"', 'id="together"', "Use <code>own-model", "counts as right")
    )
    assert "Its labels join Desert with Forest" in (state / "ledger.csv").read_text()


def test_under_masks_each_way_of_joining_has_a_sum_of_its_own_and_only_fine_labels_score(federation, tmp_path):
    fed = federation(*SOLVED, *ALIASES, *EXACT, "privacy.secure_aggregation=true", "stations.count=6", data=None)
    folders = [archive(tmp_path / str(n), label, 1000 * n) for n, label in enumerate(["land", ""] * 3)]
    for process in [fed.coordinator(), *(fed.station(n, "--data", folder) for n, folder in enumerate(folders))]:
        process.succeeds()
    first, last = fed.run.records()
    assert sorted([first["aggregated"], last["aggregated"]]) == [[0, 2, 4], [1, 3, 5]]
    assert (first["evaluated"], last["evaluated"], last["accuracy"] > 0.8) == ([], [1, 3, 5], True)


def test_a_coarse_label_on_masks_is_declared_and_keeps_its_code_in_the_stations_own_maps(federation, tmp_path):
    for station, (forest, desert) in enumerate([(1, 2), (7, 7)]):
        for number in range(6):
            picture = np.hstack(
                [samples.scene(name, 10 * station + number, 32) for name in ("Forest", "Desert", "Sea")]
            )
            mask = np.tile(np.repeat([forest, desert, 3], 32), (32, 1)).astype(np.uint8)
            write_pair(tmp_path / "data" / str(station), str(number), Image.fromarray(mask), picture.transpose(2, 0, 1))
    legend = [f"data.legend.{name}={code}" for name, code in {"land": 7, "Forest": 1, "Desert": 2, "Sea": 3}.items()]
    settings = "data.task=segment", "data.chip_size=32", "stations.count=2", "stations.partition=folders"
    fed = federation(*SOLVED, ALIASES[0], *legend, *settings, data=tmp_path / "data")
    assert fed.run_to_the_end()["mean_iou"] > 0.7
    assert "Its labels join Desert with Forest" in (fed.home / "stations/1/ledger.csv").read_text()
    shared, own = (model_file.read(fed.home / "stations/1" / f"{name}.safetensors") for name in ("model", "own-model"))
    assert [[each.labelling.codes[name] for name in each.blueprint.classes] for each in (shared, own)] == [
        [2, 1, 3],
        [7, 3],
    ]
