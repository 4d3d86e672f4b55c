"""A coordinator that is started from an older copy of its folder, while its stations know better."""

import shutil

import pytest

from fedrs_common.wire.spool import SecretSpool
from fedrs_proto.v1.tensors_pb2 import Chunk
from tests.support.processes import wait_until
from tests.support.puppet import Puppet

MASKS, PRIVATE = "privacy.secure_aggregation=true", "training.algorithm=feddp"


def rewound(fed):
    """Run two rounds and then two more, and put back the folder as it was after the first two."""
    fed.run_to_the_end()
    shutil.copytree(fed.run.path, fed.home / "copy")
    fed.edit("rounds = 2", "rounds = 4")
    newest = fed.run_to_the_end()
    shutil.rmtree(fed.run.path)
    (fed.home / "copy").rename(fed.run.path)
    return newest


@pytest.mark.parametrize("settings", [[PRIVATE], [PRIVATE, MASKS], [MASKS]], ids=" ".join)
def test_it_stops_with_the_cure_and_reports_the_privacy_that_was_really_spent(federation, scenes, settings):
    fed = federation(f"data.test_path={scenes}", *settings)
    newest = rewound(fed)
    coordinator, *others = fed.coordinator(), fed.data_server(), *fed.stations()
    assert coordinator.wait() == 1
    assert "is an older copy" in coordinator.output
    assert "Restore its newest copy" in coordinator.output
    summary = fed.summary()
    assert (summary["outcome"], summary["rounds"], summary.get("epsilon")) == ("failed", 2, newest.get("epsilon"))
    for process in others:
        process.succeeds()
    if settings == [PRIVATE]:
        assert fed.run_to_the_end()["epsilon"] > newest["epsilon"]


def test_a_plain_run_goes_on_from_it_to_the_same_weights(federation):
    fed = federation()
    newest = rewound(fed)
    assert fed.run_to_the_end()["weights_sha256"] == newest["weights_sha256"]


def test_a_copy_taken_during_a_private_round_does_not_show_its_cohort(federation, scenes):
    fed = federation(PRIVATE, f"data.test_path={scenes}", "stations.count=2")
    fed.coordinator()
    with Puppet(fed, 0) as first, Puppet(fed, 1) as second:
        second.ready()
        task = first.ready().next()
        first.send(task, first.valid_answer(task))
        (file,) = wait_until(lambda: list(fed.run.spool.iterdir()))
        assert "." not in file.name
        assert b"change/delta" not in file.read_bytes()


def test_a_secret_spool_reads_back_what_it_was_given(tmp_path):
    spool, records = SecretSpool(tmp_path / "7.train", Chunk), [Chunk(index=n, total=2) for n in range(2)]
    spool.extend(records)
    assert list(spool.read()) == records
