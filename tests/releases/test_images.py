"""The images of a run that release 1 began, and a data server of release 1."""

import shutil

import numpy as np
import pytest
from PIL import Image

import fedrs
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


def test_a_run_and_a_model_of_release_1_keep_reading_files_and_ordering_classes_as_they_did(release_1, tmp_path):
    for label in (2, 10):
        for number in range(6):
            values = images.noise(3, 1000, 1000 + 200 * label, "uint16", 16, seed=label * number)
            path = tmp_path / "archive" / str(label) / f"{number}.tif"
            images.write_raster(path, values, scales=[1e-4] * 3, offsets=[-0.1] * 3)
    Image.fromarray(images.noise(4, 0, 99, "uint8", 16).T).save(picture := tmp_path / "picture.tif")
    config = {"data": {"path": str(tmp_path / "archive"), "image_size": 16, "scale": 3000}, "stations": {"count": 2}}
    script = (
        f"import fedrs, numpy; config = {config!r}\n"
        "for out, rounds in (('half', 1), ('whole', 2)):\n"
        "    fedrs.simulate({**config, 'training': {'rounds': rounds}}, out)\n"
        f"numpy.save('seen', [fedrs.load_model('whole').read(file) for file in {[str(path), str(picture)]}])"
    )
    release_1("-c", script, cwd=tmp_path).ends()
    resumed = fedrs.simulate({**config, "training": {"rounds": 2}}, tmp_path / "half")
    assert resumed.summary["weights_sha256"] == summary(tmp_path / "whole")["weights_sha256"]
    for run in ("whole", "half"):
        model = fedrs.load_model(tmp_path / run)
        assert model.classes == ["10", "2"]
        assert np.array_equal([model.read(path), model.read(picture)], np.load(tmp_path / "seen.npy"))
    fedrs.simulate({**config, "training": {"rounds": 1}}, tmp_path / "new")
    model = fedrs.load_model(tmp_path / "new")
    assert (model.classes, model.read(path).mean()) == (["2", "10"], pytest.approx(1 / 3, abs=0.02))
