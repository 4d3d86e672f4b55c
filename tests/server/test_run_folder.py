import json

import numpy as np
import pytest

from fedrs_common.algorithms.base import State
from fedrs_common.errors import InputError
from fedrs_common.tensors import Tensors
from fedrs_common.wire import chunks
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.tensors_pb2 import Chunk
from fedrs_server.store import checkpoints
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.journal import Journal
from fedrs_server.store.progress import Progress
from fedrs_server.store.run_folder import RunFolder
from tests.support.processes import small_config

RECORD = {"seconds": 1, "dropped": {}} | {key: [] for key in ("cohort", "aggregated", "attempts")}
RECORD |= dict.fromkeys(("accuracy", "test_loss", "loss"))


@pytest.fixture
def folder(tmp_path):
    """A run with three committed rounds, in each of which station 0 sent 100 bytes."""
    folder, booked = RunFolder(tmp_path / "run"), []
    with folder.claimed(small_config("sample")):
        traffic = folder.traffic()
        for number in (1, 2, 3):
            traffic.own.add(0, "up", "update", 100, 400)
            state = State(Tensors(w=np.full(500, number, np.float32)), 3, private={"v": Tensors(w=np.ones(2))})
            checkpoint = Checkpoint(state, Tensors(steps=np.asarray(7)), Progress(round=number, booked=booked))
            booked = Journal(folder, traffic, None).commit(checkpoint, {"round": number, **RECORD}).progress.booked
    return folder


def test_the_bytes_of_an_upload_that_a_crash_kept_from_the_ledger_are_counted_once(folder):
    upload, traffic = Spool(folder.spool / "0.2.ab.cd", Chunk), folder.traffic()
    (chunk,) = chunks.encode({"w": np.zeros(1000, np.float32)}, compress=True)
    upload.extend([chunk])
    traffic.own.add(0, "up", "update", half := upload.size, 4000)
    traffic.save()
    upload.extend([chunk])
    for _ in range(2):
        (restarted := folder.traffic()).recover_uploads()
    ((*_, sent, raw),) = restarted.entries()
    assert (sent, raw) == (300 + upload.size, 1200 + 4000 + 8000 * (upload.size - half) // upload.size)


def test_a_checkpoint_restores_everything_and_old_ones_are_pruned(folder):
    restored = folder.restore()
    assert (restored.progress.round, restored.state.weights["w"][0], restored.state.stations) == (3, 3, 3)
    assert restored.state.private["v"]["w"].tolist() == [1, 1]
    assert restored.buffers["steps"].shape == ()
    assert len(checkpoints.files(folder.state)) == 2


@pytest.mark.parametrize("lost", [1, 20])
def test_a_log_line_torn_by_a_crash_is_written_again(folder, lost):
    for file in (folder.rounds, folder.path / "ledger.csv"):
        whole = file.read_bytes()
        file.write_bytes(whole[:-lost])
        folder.restore()
        assert file.read_bytes() == whole
    assert [record["bytes"]["up"] for record in folder.records()] == [100, 100, 100]


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[:-1] + b"x", lambda _: b""])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(folder, damage):
    newest, older = checkpoints.files(folder.state)
    newest.write_bytes(damage(newest.read_bytes()))
    assert folder.restore().state.weights["w"][0] == 2
    assert [record["round"] for record in folder.records()] == [1, 2]
    older.write_bytes(damage(older.read_bytes()))
    with pytest.raises(InputError, match="Every checkpoint"):
        folder.restore()


def test_rounds_network_timeouts_and_quorum_may_change(folder):
    run_id = json.loads((folder.state / "run.json").read_text())["run_id"]
    changes = ["training.rounds=50", "network.coordinator=[::1]:9", "stations.deadline_s=1", "stations.quorum=3"]
    with folder.claimed(small_config("sample", *changes)) as resumed:
        assert resumed.id == run_id


@pytest.mark.parametrize("change", ["seed=1", "training.lr=0.1", "stations.count=4", "training.algorithm=fedprox"])
def test_a_different_run_is_refused_and_nothing_is_overwritten(folder, change):
    before = {file: file.read_bytes() for file in folder.path.rglob("*") if file.is_file()}
    with pytest.raises(InputError, match=f"different run: .*{change.partition('=')[0]} was"):
        folder.claimed(small_config("sample", change)).__enter__()
    assert before == {file: file.read_bytes() for file in folder.path.rglob("*") if file.is_file()}


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "config.toml").write_text("mine")
    with pytest.raises(InputError, match="neither empty nor a run folder"):
        RunFolder(tmp_path).claimed(small_config("sample")).__enter__()
    assert [file.name for file in tmp_path.iterdir()] == ["config.toml"]


def test_a_run_folder_spells_out_every_default(tmp_path):
    folder = RunFolder(tmp_path / "run")
    with folder.claimed(small_config("sample", "training.algorithm=feddc")):
        written = folder.config.read_text()
    for line in ("max_grad_norm = 10.0", 'rule = "mean"', 'task = "classify"', 'precision = "auto"'):
        assert line in written
