"""The images of a run that release 1 began, and a data server of release 1."""

import shutil

from fedrs.simulation import simulator
from fedrs_common import config as configs
from fedrs_common.imagery import partition
from tests.data_server.test_shares import QUICK, rows_of, started
from tests.releases.test_stored_files import halfway_federation, summary
from tests.support import images


def test_a_station_warns_when_the_images_of_a_run_of_release_1_have_changed(processes, tmp_path):
    home = halfway_federation(tmp_path / "federation")
    images.write_folder(home / "scenes", 1, first=5, size=16)
    for program in ("fedrs-server", "fedrs-data-server"):
        processes.start(program, "start", cwd=home)
    processes.start("fedrs-client", "--id", 0, cwd=home).says("A new run cures that")


def test_a_simulation_of_release_1_resumes_to_its_weights_and_bytes(release_1, scenes, tmp_path):
    archive = shutil.copytree(scenes, tmp_path / "archive")
    (archive / "Sea" / "broken.png").touch()
    script = (
        "import fedrs; data = {'path': 'archive', 'image_size': 16}\n"
        "for out, rounds in (('half', 1), ('whole', 2)):\n"
        "    fedrs.simulate({'data': data, 'stations': {'count': 3}, 'training': {'rounds': rounds}}, out)"
    )
    release_1("-c", script, cwd=tmp_path).ends()
    resumed = simulator.run(configs.load(tmp_path / "whole" / "config.toml"), tmp_path / "half")
    for key in ("weights_sha256", "accuracy", "bytes"):
        assert resumed[key] == summary(tmp_path / "whole")[key]


def test_gaps_are_filled_from_a_data_server_of_release_1(federation, release_1, scenes, tmp_path):
    fed = federation(QUICK, data=shutil.copytree(scenes, tmp_path / "archive"))
    share = partition.deal(fed.config, began=1)[0]
    fed.coordinator()
    with images.unreadable(share.train[2].path):
        release_1("-m", "fedrs_data_server", "start", cwd=fed.home)
        assert "could not read 1 images" in started(fed)[0]
    output, rows = started(fed)
    assert "The data server is of release 1" in output
    assert rows == rows_of(share, fed.config)
