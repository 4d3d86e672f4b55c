"""A run says who is in its model, and never ends well without one."""

import shutil
import signal

import numpy as np
import pytest

from fedrs.simulation import simulator
from fedrs_client.work.memory import MemoryStore
from fedrs_common.tensors import norm
from fedrs_server.store.contributions import Contributions
from fedrs_server.store.run_folder import RunFolder
from tests.support import images
from tests.support.processes import small_config
from tests.support.puppet import Puppet

MASKS = "privacy.secure_aggregation=true"
ONE_SHOT = ("training.algorithm=fed3r", "model.frozen=true", "training.rounds=9")


def test_a_masked_closed_form_run_strands_no_station(scenes, tmp_path):
    summary = simulator.run(
        small_config(scenes, *ONE_SHOT, MASKS, "stations.count=5", "stations.per_round=3"), tmp_path
    )
    assert RunFolder(tmp_path).records()[0]["aggregated"] == [0, 1, 2, 3, 4]
    assert (summary["left_out"], summary["train_images"]) == ({}, summary["images"] - summary["test_images"])


@pytest.mark.parametrize("masks", ["false", "true"])
def test_stations_that_are_not_in_the_model_are_named_and_their_images_not_counted(scenes, tmp_path, masks):
    settings = ("stations.count=8", "stations.per_round=4", "stations.drop=1", f"privacy.secure_aggregation={masks}")
    summary = simulator.run(small_config(scenes, *ONE_SHOT, *settings, "training.rounds=1"), tmp_path)
    (record,) = RunFolder(tmp_path).records()
    undrawn = {str(station): "never drawn" for station in range(8) if station not in record["cohort"]}
    assert summary["left_out"] == undrawn | record["dropped"]
    kept = Contributions(RunFolder(tmp_path).facts, RunFolder(tmp_path).contributions)
    (total,) = kept.all()  # No single station's statistics outlast their edition.
    assert (total.stations, len(list(RunFolder(tmp_path).contributions.iterdir()))) == (record["aggregated"], 1)
    assert summary["train_images"] == kept.read(total)["statistic/classes"].sum()
    assert "Not in the model: never drawn" in (tmp_path / "report.html").read_text()


def test_the_report_names_a_station_whose_images_the_last_score_lacks(federation):
    fed, notice = federation("stations.grace_s=0"), "The last score lacks the held-out images of station"
    whole = fed.run_to_the_end()
    assert notice not in fed.run.report.read_text()
    fed.edit("rounds = 2", "rounds = 3")
    fed.edit("grace_s = 0.0", "grace_s = 0.0\nwait_for = 2")
    for process in [fed.coordinator(), fed.data_server(), fed.station(0), fed.station(2)]:
        process.succeeds()
    assert fed.summary()["test_images"] < whole["test_images"]
    assert f"{notice} 1" in fed.run.report.read_text()
    assert f"run: {notice} 1" in fed.start("fedrs", "report", "run").succeeds()
    assert f"run: {notice} 1" in (fed.home / "comparison.html").read_text()


def test_revocations_that_leave_too_few_for_any_sum_end_the_run_as_a_failure(federation):
    fed = federation(*ONE_SHOT, MASKS)
    coordinator, *_ = fed.coordinator(), fed.data_server(), fed.station(0), fed.station(1)
    coordinator.says("2 of the 3 needed")
    fed.start("fedrs-server", "revoke", 2).succeeds()
    assert coordinator.wait() == 1
    assert "there is no model: with stations 2 revoked" in coordinator.output


def test_a_sealed_sum_does_not_wait_for_a_revoked_survivor(federation):
    fed = federation(*ONE_SHOT, MASKS, "stations.grace_s=0")
    coordinator, *_ = fed.coordinator(), fed.data_server(), fed.station(0), fed.station(1)
    assert fed.start("tests.support.doomed", "--id", 2, DIE_AT="survivors").wait() == -signal.SIGKILL
    fed.start("fedrs-server", "revoke", 2).succeeds()
    assert coordinator.wait() == 1
    assert "masked sum of stations 0-2 was lost" in coordinator.output


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_round_is_safe_before_it_is_scored_and_gets_its_score_later(federation, how):
    fed = federation("stations.count=1", "training.rounds=1")
    coordinator = fed.coordinator()
    with Puppet(fed, 0) as puppet:
        task = puppet.ready().next()
        puppet.send(task, puppet.valid_answer(task))
        assert puppet.next().key.startswith("evaluate")
        fed.start("fedrs-server", "stop").succeeds() if how == "stop" else coordinator.kill()
    coordinator.wait()
    if how == "stop":
        assert (fed.summary()["rounds"], fed.summary()["accuracy"], fed.run.model.exists()) == (1, None, True)
    running = [fed.coordinator(), fed.data_server(), station := fed.station(0)]
    for process in running:
        process.succeeds()
    assert "Answered train" not in station.output
    assert (fed.summary()["evaluated_round"], len(fed.run.records())) == (1, 1)


def test_a_run_whose_stations_never_return_to_score_still_ends_with_its_model(federation):
    fed = federation("stations.count=1", "training.rounds=1", "stations.grace_s=0.5")
    coordinator = fed.coordinator()
    with Puppet(fed, 0) as puppet:
        task = puppet.ready().next()
        puppet.send(task, puppet.valid_answer(task))
    assert "could not be scored" in coordinator.succeeds()
    assert (fed.summary()["outcome"], fed.summary()["accuracy"], fed.run.model.exists()) == ("finished", None, True)


@pytest.mark.slow
@pytest.mark.parametrize("quorum", [2, 3])
@pytest.mark.parametrize(
    ("algorithm", "group", "name", "own"),
    [("scaffold", "shared", "control", "control"), ("feddyn", "private", "drift", "delta")],
)
def test_the_coordinators_mean_agrees_with_the_stations_again_after_one_loses_its_state(
    scenes, tmp_path, caplog, algorithm, group, name, own, quorum
):
    settings, folder = (f"training.algorithm={algorithm}", f"stations.quorum={quorum}"), RunFolder(tmp_path)
    simulator.run(small_config(scenes, *settings), tmp_path)
    shutil.rmtree(folder.station_state(1))
    run_id = simulator.run(small_config(scenes, *settings, "training.rounds=5"), tmp_path)["run_id"]
    assert "Stations 1 have lost their state" in caplog.text
    memories = [MemoryStore(folder.station_state(station) / "runs" / run_id).load(5)[own] for station in range(3)]
    mean = getattr(folder.restore().state, group)[name]
    assert norm(mean - sum(memories) / 3) < 1e-5 * norm(mean)


@pytest.mark.slow
def test_with_many_classes_masked_scores_are_small_and_the_same(tmp_path):
    for number in range(110):
        images.write_folder(tmp_path / "scenes" / f"class-{number}", 3, ["Sea"], first=3 * number, size=16)
    settings = ("data.image_size=16", "training.rounds=1", "compression.codec=none", "data.test_fraction=0.3")
    plain, masked = (
        simulator.run(small_config(tmp_path / "scenes", *settings, *more), tmp_path / name)
        for name, more in (("plain", ()), ("masked", (MASKS,)))
    )
    confusion = np.array(plain["confusion"])
    assert masked["margins"] == [confusion.diagonal().tolist(), confusion.sum(1).tolist(), confusion.sum(0).tolist()]
    assert (masked["accuracy"], masked["test_images"]) == (plain["accuracy"], plain["test_images"])
    assert masked["bytes"]["up"] / 3 - 8 * masked["parameters"] < 8 * 110**2 / 5
    assert "class-109" in (tmp_path / "masked" / "report.html").read_text()
