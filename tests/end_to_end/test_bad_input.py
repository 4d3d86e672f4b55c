import socket

import pytest

from fedrs_common import addresses
from tests.support import images


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["--data", "sample", "--set", "training.round=3"], "Did you mean 'training.rounds'"),
        (["--data", "sample", "--set", "stations.drop=9"], "below the quorum"),
        (["--data", "missing"], "No such folder"),
        (["--data", "empty"], "holds no images"),
        (["--data", "sample", "--set", "data.test_path=empty"], "holds no images"),
        (["--config", "missing.toml"], "no config file"),
        (["--preset", "masked", "--data", "sample"], "There are: "),
        (["--preset", "masked-mae", "--data", "sample", "--set", "model.weights=empty"], "has no model.safetensors"),
        (["--data", "sample", "--device", "tpu"], "is not a device"),
        ([], "Give --data"),
    ],
)
def test_run_rejects_bad_input_and_writes_nothing(processes, tmp_path, arguments, phrase):
    (tmp_path / "empty").mkdir()
    processes.start("fedrs", "run", "--out", "out", *arguments).rejects(phrase)
    assert not (tmp_path / "out").exists()


def test_init_overwrites_nothing(processes, tmp_path):
    processes.start("fedrs", "init", "fed", "--data", "sample").succeeds()
    key = (tmp_path / "fed" / "authority" / "key.pem").read_bytes()
    processes.start("fedrs", "init", "fed", "--data", "sample").rejects("already exists")
    assert (tmp_path / "fed" / "authority" / "key.pem").read_bytes() == key


def test_a_busy_port_is_named(federation):
    fed = federation()
    with socket.create_server(addresses.split(fed.address)):
        fed.coordinator().rejects("already in use", "--listen")
        fed.data_server("--listen", fed.address).rejects("already in use")
    assert not fed.run.path.exists()


def test_two_coordinators_cannot_share_a_run_folder(federation):
    fed = federation()
    fed.coordinator().says("Coordinating")
    fed.coordinator("--listen", *addresses.free_on_loopback(1)).rejects("A coordinator is running")


def test_a_station_names_what_is_wrong_with_its_folder(federation, tmp_path):
    fed = federation("data.classes=['Forest', 'Sea']", data=None)
    fed.station(0, "--data", "missing").rejects("No such folder")
    fed.coordinator()
    fed.station(0).rejects("no data server", "--data")
    fed.station(1, "--data", images.write_folder(tmp_path / "own", 2)).rejects(
        "'Desert'", "data.aliases", "The classes are: Forest, Sea"
    )


def test_a_server_stays_on_loopback_unless_told_otherwise():
    port = addresses.split(*addresses.free_on_loopback(1))[1]
    assert addresses.listening(None, f"coordinator.example.org:{port}") == f"127.0.0.1:{port}"
