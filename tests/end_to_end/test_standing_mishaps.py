"""A standing station's folder is half copied, unmounted or spoilt, and the federation loses nothing."""

import shutil

import pytest

from fedrs_common.credentials.kits import Role
from fedrs_proto.v1.control_pb2 import StatusRequest
from fedrs_server import admin
from tests.end_to_end.test_standing import STANDING, Consortium, refusal
from tests.support import images
from tests.support.processes import wait_until
from tests.support.replay import head_of


@pytest.fixture
def it(federation, tmp_path):
    return Consortium(federation(*STANDING, data=None), tmp_path).founded()


def status_of(it, station):
    with admin.control(it.fed.address, it.fed.kit(Role.ADMIN)) as control:
        rows = control.GetStatus(StatusRequest(), timeout=60, wait_for_ready=True).stations
    return next((f"{row.state}: {row.activity}" for row in rows if row.id == station), "")


def shows(it, station, phrase):
    wait_until(lambda: phrase in status_of(it, station), f"the status {phrase!r}")


def restart(it, station, *options):
    it.stations[station].kill()
    own = "--data", it.folders[station], "--state", it.state(station)
    it.stations[station] = it.fed.station(station, *own, *options)
    return it.stations[station]


def restart_coordinator(it):
    it.coordinator.kill()
    it.coordinator = it.fed.coordinator()


def test_a_half_copied_folder_is_held_back_until_it_is_whole_or_the_loss_is_accepted(it, tmp_path):
    whole, scored = shutil.copytree(it.folders[1], tmp_path / "whole"), it.fed.summary()["test_images"]
    for name in ("Forest", "Sea"):
        shutil.rmtree(it.folders[1] / name)
    it.stations[1].says("12 of its 36 images are left")
    restart_coordinator(it)
    shows(it, 1, "holding back a large loss (12 of its 36 images are left): see --accept-removals")
    assert "holding back" in " ".join(it.fed.start("fedrs-server", "status", COLUMNS="200").succeeds().split())

    restart(it, 1).says("start the station with --accept-removals")
    shows(it, 1, "holding back a large loss")
    shutil.copytree(whole, it.folders[1], dirs_exist_ok=True)
    it.stations[1].says("0 of 36 images are new")
    wait_until(lambda: status_of(it, 1) == "idle: ", "an idle station")
    assert (it.statistics_sent(), it.fed.summary()["test_images"]) == ([1, 1, 1], scored)

    shutil.rmtree(it.folders[1] / "Sea")
    restart(it, 1, "--accept-removals")
    it.comes_to_equal_a_fresh_run_of(0, 1, 2)
    restart(it, 1).says("Ready on")
    next((it.folders[1] / "Forest").iterdir()).unlink()  # Weeding out needs no option.
    it.comes_to_equal_a_fresh_run_of(0, 1, 2)


def test_a_station_that_restarts_on_an_unmounted_folder_waits_for_it_and_still_gets_editions(it, tmp_path):
    it.stations[2].kill()
    it.folders[2].rename(tmp_path / "disk")
    it.fed.station(2, "--data", tmp_path / "misspelt", "--state", it.state(2)).rejects("No such folder")
    restart(it, 2).says("holds back its folder until that changes")
    shows(it, 2, "holding back its folder, which cannot be used")
    assert str(tmp_path) not in status_of(it, 2)

    images.write_folder(it.folders[0], 4, first=500)
    it.folders[2], mount_point = tmp_path / "disk", it.folders[2]
    it.comes_to_equal_a_fresh_run_of(0, 1, 2)
    (tmp_path / "disk").rename(mount_point)
    it.stations[2].says("Ready on")
    assert it.statistics_sent()[2] == 1


def test_a_station_that_starts_during_a_copy_sends_only_the_whole_folder(federation, tmp_path):
    it = Consortium(federation(*STANDING, "stations.count=1", "network.heartbeat_s=1", data=None), tmp_path)
    it.join(0)
    copied = iter(range(200, 10_000))

    def is_waited_for():
        images.write_folder(it.folders[0], 1, ["Sea"], first=next(copied))
        return "waiting for its folder to settle" in status_of(it, 0) or "Ready on" in it.stations[0].output

    wait_until(is_waited_for)
    images.write_folder(it.folders[0], 3, first=20_000)
    it.comes_to_equal_a_fresh_run_of(0)
    assert it.statistics_sent() == [1]


def test_a_rollback_restores_the_model_and_keeps_the_spoilt_images_out_until_they_change(it):
    fed, sound = it.fed, head_of(it.fed.run.model)
    partition = fed.summary()["partition"]
    assert "has no other on record" in refusal(fed, 1, "rollback")
    assert "knows no station 9" in refusal(fed, 9, "rollback")
    spoilt = images.write_folder(it.tmp_path / "spoilt", 20, ["Sea"], first=700) / "Sea"
    spoilt.rename(it.folders[1] / "Desert" / "misfiled")
    it.comes_to_equal_a_fresh_run_of(0, 1, 2)

    said = fed.start("fedrs-server", "rollback", 1).succeeds()
    last = fed.run.records()[-1]
    assert f"Edition {last['round']} has it" in said
    assert (head_of(fed.run.model) == sound).all()
    assert (last["rolled_back"], last["evaluated"], fed.summary()["partition"]) == ([1], [0, 2], partition)
    assert len(list(fed.run.contributions.iterdir())) == 3
    assert "has been rolled back already" in refusal(fed, 1, "rollback")
    it.stations[1].says("has rolled back this station's latest statistics")

    restart_coordinator(it)
    restart(it, 1).says("has rolled back this station's latest statistics")
    shows(it, 1, "idle: rolled back, and asked for nothing until its images change")
    assert (it.statistics_sent(), fed.run.records()[-1]) == ([1, 2, 1], last)

    (it.folders[1] / "Desert" / "misfiled").rename(it.folders[1] / "Sea" / "refiled")
    restart(it, 1, "--accept-removals")
    it.comes_to_equal_a_fresh_run_of(0, 1, 2)
    assert len(list(fed.run.contributions.iterdir())) == 4
    fed.start("fedrs-server", "withdraw", 1).succeeds()
    assert (fed.contributors(), len(list(fed.run.contributions.iterdir()))) == ([0, 2], 2)
    assert "is withdrawn" in refusal(fed, 1, "rollback")


def test_a_new_class_waits_neither_for_a_station_that_holds_back_nor_trips_over_a_rollback(it):
    images.write_folder(it.folders[0], 4, first=500)
    it.comes_to_equal_a_fresh_run_of(0, 1, 2)
    it.join(3)
    it.comes_to_equal_a_fresh_run_of(0, 1, 2, 3)
    shutil.rmtree(it.folders[1] / "Sea")
    it.stations[1].says("holds back a large loss")
    it.add_class()
    shows(it, 1, "preparing: holding back a large loss")
    it.fed.start("fedrs-server", "rollback", 0).succeeds()
    partition = it.fed.summary()["partition"]
    assert (sorted(partition), {len(counts) for counts in partition.values()}) == (["0", "1", "2", "3"], {4})
    assert "scores_dropped" not in it.fed.run.records()[-1]


def test_the_only_station_can_be_withdrawn_while_the_first_edition_is_being_solved(federation, tmp_path):
    fed = federation(*STANDING, "stations.wait_for=1", data=None)
    coordinator = fed.start("tests.support.slow_solver", "start")
    fed.station(0, "--data", images.write_folder(tmp_path / "images", 6))
    coordinator.says("Solving")
    assert "The model has nothing of it" in fed.start("fedrs-server", "withdraw", 0).succeeds()
    assert (fed.contributors(), fed.run.model.exists()) == ([], False)
