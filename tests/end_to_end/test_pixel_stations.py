"""Stations with the model `pixels`, as real processes."""

import json

import pytest

from fedrs_common import addresses
from fedrs_server.store.run_folder import RunFolder
from tests.support import spectra
from tests.support.processes import wait_until
from tests.support.spectra import CLASSES, DATES, LEGEND

OF_ROWS = (f"data.columns={DATES}", "data.scale=[-1, 1]")


@pytest.fixture
def start(processes, tmp_path):
    """Make a federation of the preset. Return its run folder, its coordinator, and a function that starts a station."""

    def started(name, *settings):
        (address,), home = addresses.free_on_loopback(1), tmp_path / name
        usual = [f"data.classes={CLASSES}", f"network.coordinator={address}", "network.heartbeat_s=0.5"]
        processes.start(
            "fedrs", "init", home, "--preset", "pixels", *(f"--set={each}" for each in (*usual, *settings))
        ).succeeds()

        def station(number, *options):
            return processes.start(
                "fedrs-client", "--id", number, "--state", tmp_path / f"state{number}", *options, cwd=home
            )

        return RunFolder(home / "run"), processes.start("fedrs-server", "start", cwd=home), station

    return started


def test_a_table_is_noised_by_default_and_its_rows_spend_only_once(start, tmp_path):
    table = spectra.write_table(tmp_path / "fields.csv", spectra.rows(300))
    run, coordinator, station = start("first", *OF_ROWS, "stations.count=1")
    for process in (station(0, "--data", table), coordinator):
        process.succeeds()
    summary = json.loads(run.summary.read_text())
    assert (summary["epsilon"], summary["accuracy"] > 0.8) == (8, True)
    spectra.write_table(table, spectra.rows(300)[::-1] * 2)
    _, _, station = start("second", f"data.columns={DATES[1:]}", "data.scale=[-1, 1]", "stations.count=1")
    station(0, "--data", table).says("have spent their privacy budget on other features")


def test_new_rows_give_a_standing_federation_a_new_edition(start, tmp_path):
    table = spectra.write_table(tmp_path / "site" / "samples.csv", spectra.rows(30))
    run, _, station = start(
        "standing", *OF_ROWS, "stations.count=1", "stations.schedule=standing", "privacy.exact=true"
    )
    station(0, "--data", table.parent, "--allow-exact")
    (first,) = wait_until(run.records, "the first edition")
    spectra.write_table(table, spectra.rows(30) + spectra.rows(60, seed=1))
    assert wait_until(lambda: run.records()[1:], "the second edition")[0]["train_images"] > 2 * first["train_images"]


def test_stations_with_their_own_scenes_share_the_noise_under_masks(start, tmp_path):
    reading = ("data.band_count=6", "data.scale=5000", "data.chip_size=16", *LEGEND)
    run, coordinator, station = start("masked", *reading, "stations.count=3", "privacy.secure_aggregation=true")
    grounds = [spectra.write_ground(tmp_path / f"site{n}", *spectra.ground(seed=n), left=5000 * n) for n in range(3)]
    stations = [station(number, "--data", scene, "--labels", cover) for number, (scene, cover) in enumerate(grounds)]
    for process in (*stations, coordinator):
        process.succeeds()
    summary = json.loads(run.summary.read_text())
    assert (summary["epsilon"], summary["accuracy"] > 0.8) == (8, True)
