import json
import resource
import signal
import time

import grpc
import numpy as np
import psutil
import pytest

from fedrs.simulation import simulator
from fedrs_client.connection import byte_limits
from fedrs_common import tensor_file
from fedrs_common.rpc import channels
from fedrs_common.tensors import norm
from fedrs_common.training import model_file
from fedrs_common.wire import chunks
from fedrs_common.wire.chunks import CHUNK_BYTES
from fedrs_proto.v1 import coordinator_pb2 as pb
from fedrs_server.store.run_folder import RunFolder
from tests.support import images
from tests.support.processes import small_config, wait_until
from tests.support.proxy import Proxy
from tests.support.puppet import Puppet

# A CNN of 1.6M weights, which is 25 chunks.
LARGE = (
    "data.image_size=128",
    "compression.codec=none",
    "training.rounds=1",
    "stations.count=2",
    "data.limit_per_class=4",
)


@pytest.mark.parametrize("direction", ["up", "down"])
def test_a_transfer_cut_at_nine_tenths_resends_at_most_two_chunks(federation, scenes, direction):
    fed = federation(*LARGE, f"data.test_path={scenes}")
    size = 4 * 1_625_000
    with Proxy(fed.address) as proxy:
        proxy.cut_at[direction], proxy.bytes_per_second = 0.9 * size, 5_000_000
        for process in [
            fed.coordinator(),
            fed.data_server(),
            fed.station(1),
            fed.station(0, "--coordinator", proxy.address),
        ]:
            process.succeeds()
    assert not proxy.cut_at
    assert fed.run.records()[0]["aggregated"] == [0, 1]
    final_model = chunks.sent_size(chunks.encode(tensor_file.read(fed.run.model, model_file.FORMAT)[0], compress=True))
    needed = 4 * fed.summary()["parameters"] + (final_model if direction == "down" else 0)
    assert proxy.bytes[direction] - needed < 2 * CHUNK_BYTES


@pytest.mark.parametrize("victim", ["coordinator", "station"])
def test_an_upload_goes_on_after_a_restart_of_either_side(federation, scenes, victim):
    fed = federation(*LARGE, f"data.test_path={scenes}")
    with Proxy(fed.address) as proxy:
        proxy.bytes_per_second = 3_000_000
        start = {"coordinator": fed.coordinator, "station": lambda: fed.station(0, "--coordinator", proxy.address)}
        running, others = {name: begin() for name, begin in start.items()}, [fed.data_server(), fed.station(1)]
        wait_until(lambda: proxy.bytes["up"] > 3_000_000)
        running[victim].kill()
        running[victim] = start[victim]()
        for process in [*running.values(), *others]:
            process.succeeds()
    assert fed.run.records()[0]["aggregated"] == [0, 1]
    assert proxy.bytes["up"] - 4 * fed.summary()["parameters"] < 1_500_000


def test_a_patch_stream_goes_on_from_where_it_was_cut(federation, tmp_path):
    fed = federation("data.image_size=128", data=images.write_even_folder(tmp_path / "large", 20, size=128))
    with Proxy(fed.config.network.data_server) as proxy:
        proxy.cut_at["down"], proxy.bytes_per_second = 70_000, 1_000_000
        fed.coordinator()
        fed.data_server()
        fed.station(0, "--data-server", proxy.address).says("16 images to train on and 4 held out")
    (share,) = fed.home.glob("stations/0/share/*.scenes2")
    assert not proxy.cut_at
    assert proxy.bytes["down"] - share.stat().st_size < 50_000


def test_a_station_sits_out_rather_than_pass_its_budget_even_across_a_restart(federation):
    fed, budget = federation("training.rounds=12", "compression.codec=none"), 2_500_000
    with Proxy(fed.address) as main, Proxy(fed.config.network.data_server) as data:
        frugal = (
            0,
            "--coordinator",
            main.address,
            "--data-server",
            data.address,
            "--byte-budget",
            budget,
            "--max-rate",
            4_000_000,
        )
        running, first = [fed.coordinator(), fed.data_server(), fed.station(1), fed.station(2)], fed.station(*frugal)
        fed.rounds_done(2)
        first.kill()
        for process in [fed.station(*frugal), *running]:
            process.succeeds()
    spent = sum(main.bytes.values()) + sum(data.bytes.values())
    assert 0.7 * budget < spent <= budget
    assert spent <= json.loads((fed.home / "stations" / "0" / "spent.json").read_text())["spent"] + 500
    assert fed.run.records()[-1]["cohort"] == [1, 2]
    assert all(record["dropped"] in ({}, {"0": "budget"}) for record in fed.run.records())


def test_the_rate_is_paced_by_the_bytes_spent(tmp_path, monkeypatch):
    clock = [1000.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: clock.__setitem__(0, clock[0] + seconds))
    limits = byte_limits.ByteLimits(tmp_path / "spent.json", max_rate=2000, budget=50_000)
    for _ in range(500):
        limits.spend(100)
    assert clock[0] == pytest.approx(1025, abs=0.02)
    with pytest.raises(byte_limits.BudgetSpentError):
        limits.spend(1)


def test_an_over_selected_round_closes_on_the_first_updates(federation, scenes):
    fed = federation("stations.per_round=2", "stations.over_select=1", f"data.test_path={scenes}")
    running = [fed.coordinator(), fed.data_server(), fed.station(0), fed.station(2)]
    with Puppet(fed, 1) as slow:
        slow.ready()
        assert [(record["aggregated"], record["dropped"]) for record in fed.rounds_done(2)] == [
            ([0, 2], {"1": "surplus"})
        ] * 2
    for process in running:
        process.succeeds()


@pytest.mark.slow
@pytest.mark.parametrize("masks", ["false", "true"])
def test_stations_bound_their_own_updates_and_that_is_reported(scenes, tmp_path, masks):
    def after(rounds):
        settings = (
            "training.max_update_norm=0.001",
            f"privacy.secure_aggregation={masks}",
            f"training.rounds={rounds}",
        )
        simulator.run(small_config(scenes, *settings), tmp_path)
        return tensor_file.read(tmp_path / "model.safetensors", model_file.FORMAT)[0]

    assert 0 < norm(after(1) - after(2)) <= 0.00101
    assert [record["bounded"] for record in RunFolder(tmp_path).records()] == [3, 3]


def test_the_coordinator_bounds_an_update_that_its_station_did_not(federation, scenes):
    fed = federation(
        "training.max_update_norm=0.5", "training.rounds=1", "stations.count=1", f"data.test_path={scenes}"
    )
    coordinator = fed.coordinator()
    with Puppet(fed, 0) as puppet:
        task = puppet.ready().next()
        huge = {"change/delta/head.bias": np.float32([1e6, 0, 0]), "metric/bounded": np.asarray(0)}
        puppet.send(task, puppet.valid_answer(task) | huge)
        assert fed.rounds_done(1)[0]["bounded"] == 1
    coordinator.succeeds()
    assert tensor_file.read(fed.run.model, model_file.FORMAT)[0]["head.bias"][0] == pytest.approx(0.5, abs=0.12)


def test_calls_and_messages_past_the_limits_are_refused_at_once(federation):
    fed = federation("data.image_size=128")
    fed.coordinator()
    with Puppet(fed, 0) as puppet:
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            puppet.stub.Decline(pb.Refusal(detail="x" * channels.MAX_MESSAGE_BYTES))
        done = False
        calls = [
            puppet.stub.Upload.future(iter(lambda: wait_until(lambda: done), True)) for _ in range(channels.MAX_STREAMS)
        ]
        refused = wait_until(lambda: [call for call in calls if call.done()])
        done = True
    assert "calls open" in refused[0].details()


def test_a_full_disk_is_a_clear_error_and_the_run_resumes(federation):
    fed = federation("training.rounds=100000")
    coordinator, _, *_ = fed.coordinator(), fed.data_server(), *fed.stations()
    fed.rounds_done(2)
    psutil.Process(coordinator.pid).rlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    assert coordinator.wait() == 1
    assert "Make room on the disk" in coordinator.output
    assert "Traceback" not in coordinator.output
    committed = fed.run.records()
    fed.coordinator()
    assert fed.rounds_done(len(committed) + 2)[: len(committed)] == committed


def test_sigterm_is_a_clean_stop_everywhere(federation):
    fed = federation("training.rounds=100000")
    running = [*fed.stations(), fed.data_server(), fed.coordinator()]
    fed.rounds_done(1)
    for process in running:
        process.signal(signal.SIGTERM)
        process.succeeds()
    assert fed.summary()["outcome"] == "interrupted"
