"""A share between a real data server and a real station, when images or stored scenes fail."""

import json
import os
import re
import shutil

import pytest

from fedrs_common.features import sources
from fedrs_common.features.cache import Cache
from fedrs_common.features.featurizer import Featurizer
from fedrs_common.imagery import partition
from fedrs_common.imagery.patches import SceneCodec
from fedrs_common.training import initial_model
from tests.support.images import unreadable


@pytest.fixture
def archive(scenes, tmp_path):
    return shutil.copytree(scenes, tmp_path / "archive")


def started(fed):
    """Start station 0, stop it once it is ready, and return its log and its cached rows."""
    station = fed.station(0)
    station.says("Ready on")
    station.kill()
    state, blueprint = fed.home / "stations" / "0", initial_model.build(fed.config).blueprint
    receipt = json.loads((state / "share" / "share.json").read_text())
    source = sources.received(receipt["fingerprint"], receipt["images"], views=None)
    sides = Cache(state / "examples", Featurizer(blueprint)).examples(source)
    return station.output, b"".join(side.inputs().tobytes() for side in sides)


def rows_of(share, config):
    return b"".join(view.pixels.tobytes() for view in SceneCodec.of(config).views(share, config.classes))


def sent(server):
    return [int(count) for count in re.findall(r"Sending (\d+) scenes", server.output)]


QUICK = "network.heartbeat_s=0.3"


def test_only_the_gaps_are_asked_for_again_at_every_start_until_they_are_filled(federation, archive):
    fed = federation(QUICK, data=archive)
    share = partition.deal(fed.config)[0]
    fed.coordinator()
    server = fed.data_server()
    server.says("Dealt")
    with unreadable(share.train[2].path), unreadable(share.train[7].path), unreadable(share.held_out[-1].path):
        for _ in range(2):
            assert "could not read 3 images" in started(fed)[0]
    output, rows = started(fed)
    assert "could not read" not in output
    assert rows == rows_of(share, fed.config)
    assert sent(server) == [len(share), 2, 1, 2, 1]


def test_damaged_scenes_and_a_damaged_receipt_are_mended(federation):
    fed = federation(QUICK)
    fed.coordinator()
    server, state = fed.data_server(), fed.home / "stations" / "0"
    sound = started(fed)[1]
    (spool,) = state.glob("share/*.scenes2")

    def mended(phrase):
        shutil.rmtree(state / "examples")
        output, rows = started(fed)
        return phrase in output and rows == sound

    with spool.open("r+b") as file:
        os.pwrite(file.fileno(), bytes(20), 100)
    assert mended("1 are downloaded again")
    (state / "share" / "share.json").write_bytes(bytes(100))
    assert mended("share.json is damaged")
    spool.write_bytes(bytes(spool.stat().st_size))
    assert mended("20 are downloaded again")
    assert sent(server) == [20, 1, 20]


def test_bad_folders_are_reported_with_no_coordinator_there(federation, tmp_path):
    fed = federation("stations.partition=ds3")
    fed.data_server().rejects("Partition 'ds3'")
    fed.data_server("--data", tmp_path / "missing").rejects("No such folder")


def test_a_data_server_that_cannot_deal_a_run_ends_with_the_cause(federation, scenes, tmp_path):
    archive = shutil.copytree(scenes, tmp_path / "archive")
    fed = federation("data.test_fraction=0.9999", data=archive)
    fed.coordinator().rejects("nothing to train on")
    elsewhere = archive.rename(tmp_path / "elsewhere")  # Now only the data server has the images.
    fed.coordinator()
    fed.data_server("--data", elsewhere).rejects("nothing to train on")
