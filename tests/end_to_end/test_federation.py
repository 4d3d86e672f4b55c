import csv
import shutil
from contextlib import ExitStack

import numpy as np
import pytest

from fedrs_common import tensor_file
from fedrs_common.tensors import sha256
from fedrs_common.training import model_file
from tests.support import images
from tests.support.processes import PLAIN
from tests.support.proxy import Proxy

QUICK_TO_LEARN = ("training.optimizer=adam", "training.lr=0.002")
OWN_FOLDERS = "data.classes=['Desert', 'Forest', 'Sea']"


def ledger(fed):
    with (fed.run.path / "ledger.csv").open() as file:
        return list(csv.DictReader(file))


def stations_models(home):
    return [file.read_bytes() for file in home.glob("stations/*/model.safetensors")]


def test_stations_that_start_first_train_a_model_and_everyone_leaves(federation):
    fed = federation(
        *QUICK_TO_LEARN, "training.rounds=5", "training.epochs=4", "stations.per_round=2", "training.evaluate_every=2"
    )
    stations = fed.stations()
    stations[0].says("No coordinator answers")
    for process in [fed.coordinator(), fed.data_server(), *stations]:
        process.succeeds()

    summary, records = fed.summary(), fed.run.records()
    assert [record["accuracy"] is not None for record in records] == [False, True, False, True, True]
    assert all(len(record["cohort"]) == 2 and record["aggregated"] == record["cohort"] for record in records)
    assert records[-1]["evaluated"] == [0, 1, 2]
    assert summary["accuracy"] == records[-1]["accuracy"] > 0.9
    assert (summary["images"], summary["test_images"], np.sum(summary["confusion"])) == (60, 12, 12)
    tensors, header = tensor_file.read(fed.run.model, model_file.FORMAT)
    assert summary["weights_sha256"] == sha256(tensors)
    assert header["blueprint"]["classes"] == images.CLASSES
    assert sum(int(row["sent"]) for row in ledger(fed)) == sum(summary["bytes"].values())
    assert {row["kind"] for row in ledger(fed)} == {"model", "update", "patches", "control"}
    for folder in (fed.run.path, fed.home / "data-server-state", fed.home / "stations" / "0"):
        assert folder.stat().st_mode & 0o777 == 0o700


def test_stations_with_their_own_folders_map_classes_by_name(federation, processes, scenes, tmp_path):
    settings = ["stations.count=2", "training.rounds=8", "training.epochs=2", f"data.test_path={scenes}"]
    fed = federation(*PLAIN, OWN_FOLDERS, *QUICK_TO_LEARN, *settings, data=None)
    running = [fed.coordinator()]
    for station, classes in enumerate([["Forest", "Sea"], ["Desert", "Sea", "Forest"]]):
        site = tmp_path / f"site-{station}"
        shutil.copytree(fed.kit(station).folder, site / "kit")
        images.write_folder(site / "archive", 16, classes, first=30 + 16 * station)
        command = "fedrs-client", "--kit", "kit", "--allow-plain-aggregation"
        running.append(processes.start(*command, cwd=site, FEDRS_DATA="archive"))
    for process in running:
        process.succeeds()
    assert fed.summary()["accuracy"] > 0.9
    assert (fed.summary()["train_images"], fed.summary()["bytes"]["patches"]) == (80, 0)


def test_a_station_without_the_encoder_gets_it_once_and_features_are_cached(federation, tiny_mae, tmp_path):
    masked = ["model.name=mae", f"model.weights={tiny_mae}", "data.image_size=64", "patches.mask_ratio=0.5"]
    fed = federation(*masked, "stations.count=2")
    (tmp_path / "empty.toml").touch()

    def run(*servers):
        remote = fed.station(1, "--kit", fed.kit(1).folder, "--config", tmp_path / "empty.toml")
        for process in [*servers, fed.station(0), remote]:
            process.succeeds()
        return [row["station"] for row in ledger(fed) if row["kind"] == "backbone"]

    assert run(fed.coordinator(), fed.data_server()) == ["1"]
    (cache,) = (fed.home / "stations" / "0" / "examples").glob("features-*")
    written, patches = cache.stat().st_mtime_ns, fed.summary()["bytes"]["patches"]
    fed.edit("rounds = 2", "rounds = 3")
    assert run(fed.coordinator(), fed.data_server()) == ["1"]
    assert (fed.summary()["rounds"], fed.summary()["bytes"]["patches"]) == (3, patches)
    assert cache.stat().st_mtime_ns == written
    assert stations_models(fed.home) == stations_models(tmp_path) == [fed.run.model.read_bytes()]


def test_deliberate_dropout_is_recorded_as_withheld(federation):
    fed = federation("stations.drop=1", "training.rounds=4", "training.algorithm=fedprox")
    fed.run_to_the_end()
    for record in fed.run.records():
        ((station, reason),) = record["dropped"].items()
        assert reason == "withheld"
        assert sorted([int(station), *record["aggregated"]]) == [0, 1, 2]


def test_the_ledger_is_within_three_percent_of_a_proxy(federation):
    fed = federation("training.rounds=3", "stations.per_round=2")
    servers = [fed.coordinator(), fed.data_server()]
    with ExitStack() as stack:
        links = [
            [stack.enter_context(Proxy(to)) for to in (fed.address, fed.config.network.data_server)] for _ in range(3)
        ]
        stations = [
            fed.station(n, "--coordinator", a.address, "--data-server", b.address) for n, (a, b) in enumerate(links)
        ]
        for process in servers + stations:
            process.succeeds()
    for station, (main, data) in enumerate(links):
        booked = fed.summary()["stations"][str(station)]
        assert booked["up"] == pytest.approx(main.bytes["up"] + data.bytes["up"], rel=0.03)
        assert booked["down"] + booked["patches"] == pytest.approx(main.bytes["down"] + data.bytes["down"], rel=0.03)


def test_status_says_who_is_awaited_and_stop_sends_everyone_home(federation):
    fed = federation("training.rounds=100000")
    running = [fed.coordinator(), fed.data_server(), fed.station(0)]
    running[0].says("Station 0 is ready")
    assert "1 of the 3 needed are ready (not ready: 1-2)" in fed.start("fedrs-server", "status").succeeds()
    running += [fed.station(1), fed.station(2)]
    fed.rounds_done(2)
    fed.start("fedrs-server", "stop").succeeds()
    for process in running:
        process.succeeds()
    assert (fed.summary()["outcome"], fed.summary()["rounds"]) == ("stopped", len(fed.run.records()))
    assert stations_models(fed.home) == [fed.run.model.read_bytes()] * 3
    assert fed.start("fedrs-server", "status").wait() == 1


def test_stations_and_data_server_that_stay_serve_the_next_run(federation):
    fed = federation()
    staying = [fed.data_server("--stay"), *fed.stations("--stay")]
    fed.coordinator().succeeds()
    fed.coordinator("--run", "second").succeeds()
    assert (fed.home / "second" / "model.safetensors").read_bytes() == fed.run.model.read_bytes()
    assert all(process.alive for process in staying)
