import json
import shutil
import signal
import stat

import grpc
import pytest

from fedrs_common.credentials import kits
from fedrs_common.credentials.authority import hosts_of
from fedrs_common.credentials.kits import Role
from fedrs_common.rpc import channels
from fedrs_proto.v1 import control_pb2, data_pb2
from fedrs_proto.v1.control_pb2_grpc import ControlStub
from fedrs_proto.v1.coordinator_pb2 import Refusal
from fedrs_proto.v1.coordinator_pb2_grpc import CoordinatorStub
from fedrs_proto.v1.data_pb2_grpc import DataServerStub
from tests.support.processes import wait_until
from tests.support.puppet import Puppet

ENDLESS = "training.rounds=100000"


def describe_share(fed, station):
    with channels.dial(fed.config.network.data_server, fed.kit(station), Role.DATA_SERVER) as channel:
        return DataServerStub(channel).DescribeShare(data_pb2.ShareRequest(), wait_for_ready=True, timeout=60)


def counted_from_now(fed, station):
    done = len(fed.run.records())
    wait_until(lambda: any(station in record["aggregated"] for record in fed.run.records()[done + 1 :]))


def test_a_revoked_station_is_refused_on_its_next_call_by_both_servers_and_after_their_restart(federation):
    fed = federation("stations.grace_s=1")
    coordinator, data_server, honest = fed.coordinator(), fed.data_server(), [fed.station(0), fed.station(1)]
    with Puppet(fed, 2) as puppet:
        task = puppet.ready().next()
        assert describe_share(fed, 2).scenes
        assert "Station 2 is revoked" in fed.start("fedrs-server", "revoke", 2).succeeds()
        with pytest.raises(grpc.RpcError, match="station 2 is revoked"):
            puppet.send(task, puppet.valid_answer(task))
        with pytest.raises(grpc.RpcError, match="station 2 is revoked"):
            describe_share(fed, 2)
    for process in [coordinator, data_server, *honest]:
        process.succeeds()
    assert [(r["aggregated"], r["dropped"]) for r in fed.run.records()] == [([0, 1], {"2": "revoked"}), ([0, 1], {})]

    fed.data_server()
    coordinator = fed.coordinator("--run", "another")
    coordinator.says("0 of the 2 needed")
    fed.station(2).rejects("station 2 is revoked")
    with pytest.raises(grpc.RpcError, match="revoked"):
        describe_share(fed, 2)
    fed.start("fedrs", "kit", "renew", 2).rejects("is revoked", "new id")


@pytest.mark.parametrize("masked", ["false", "true"])
def test_a_running_station_leaves_when_revoked_and_one_added_on_request_takes_part(
    federation, processes, scenes, tmp_path, masked
):
    fed = federation(
        ENDLESS,
        "stations.count=4",
        "training.algorithm=scaffold",
        "training.lr=0.0001",
        f"privacy.secure_aggregation={masked}",
    )
    fed.coordinator(), fed.data_server()
    stations = fed.stations()
    fed.rounds_done(1)
    fed.start("fedrs-server", "revoke", 1).succeeds()
    stations[1].rejects("station 1 is revoked")

    site = tmp_path / "station-40"
    processes.start("fedrs", "kit", "request", 40).succeeds()
    fed.start("fedrs", "kit", "add", 41, "--request", site / "request.csr").rejects("not for station-41")
    fed.start("fedrs", "kit", "add", 40, "--request", site / "request.csr").succeeds()
    reply = fed.home / "kits" / "station-40"
    assert sorted(file.name for file in reply.iterdir()) == ["ca.pem", "cert.pem", "kit.json"]
    shutil.copytree(reply, site, dirs_exist_ok=True)
    assert stat.S_IMODE((site / "key.pem").stat().st_mode) == 0o600
    processes.start(
        "fedrs-client", "--kit", site, "--data", scenes, *["--allow-plain-aggregation"] * (masked == "false")
    )
    counted_from_now(fed, 40)
    assert fed.run.records()[-1]["cohort"] == [0, 2, 3, 40]
    fed.start("fedrs", "kit", "renew", 40).rejects("keeps its own key")
    fed.start("fedrs-server", "stop").succeeds()
    wait_until(fed.run.summary.exists)
    assert fed.run.restore().state.stations == 5


def test_a_kit_near_its_end_is_warned_of_and_renewed_while_the_run_goes_on(federation):
    fed = federation(ENDLESS, "stations.count=2")
    fed.start("fedrs", "kit", "renew", 0, "--days", 30).succeeds()
    assert fed.start("fedrs", "kit", "list").succeeds().splitlines()[0].endswith("station-0  (renew it)")
    coordinator, _, (first, _) = fed.coordinator(), fed.data_server(), fed.stations()
    first.says("Renew it")
    coordinator.says("The kit of station 0 is valid until")

    before = fed.kit(0)
    fed.start("fedrs", "kit", "renew", 0).succeeds()
    counted_from_now(fed, 0)
    first.signal(signal.SIGTERM)
    first.succeeds()
    again = fed.station(0)
    counted_from_now(fed, 0)
    assert "Renew it" not in again.output
    assert fed.kit(0).key_pem != before.key_pem


def test_revoking_the_last_station_that_fed3r_awaits_ends_the_run(federation):
    fed = federation("training.algorithm=fed3r", "model.frozen=true", "stations.wait_for=2", "training.rounds=5")
    running = [fed.coordinator(), fed.data_server(), fed.station(0), fed.station(1)]
    fed.rounds_done(1)
    fed.start("fedrs-server", "revoke", 2).succeeds()
    for process in running:
        process.succeeds()
    assert (fed.summary()["outcome"], fed.summary()["rounds"]) == ("finished", 1)


def test_a_revocation_that_leaves_no_quorum_says_so(federation):
    fed = federation(ENDLESS, "stations.count=2")
    coordinator, *_ = fed.coordinator(), fed.data_server(), fed.stations(), fed.rounds_done(1)
    assert "Too few stations are left" in fed.start("fedrs-server", "revoke", 1).succeeds()
    coordinator.says("Waiting for a station to be added")


def test_only_the_admin_kit_may_revoke_or_stop(federation):
    fed = federation()
    fed.coordinator().says("Coordinating")
    for party in (0, Role.DATA_SERVER, Role.COORDINATOR):
        with channels.dial(fed.address, fed.kit(party), Role.COORDINATOR) as channel:
            stub = ControlStub(channel)
            for call, request in (
                (stub.Revoke, control_pb2.RevokeRequest(station=1)),
                (stub.Stop, control_pb2.StopRequest()),
            ):
                with pytest.raises(grpc.RpcError, match="for the admin kit only"):
                    call(request)
    with (
        channels.dial(fed.address, fed.kit(1), Role.COORDINATOR) as channel,
        pytest.raises(grpc.RpcError, match="not open"),
    ):
        CoordinatorStub(channel).Decline(Refusal())


def test_a_revocation_that_cannot_be_saved_is_not_claimed(federation):
    fed = federation()
    fed.coordinator("--revoked", "federation.toml/revoked.json").says("Coordinating")
    refused = fed.start("fedrs-server", "revoke", 1)
    assert refused.wait() == 1
    assert "cannot save the revocation" in refused.output


def test_a_stopped_coordinator_can_stay(federation):
    fed = federation()
    coordinator = fed.coordinator("--stay")
    coordinator.says("Coordinating")
    fed.start("fedrs-server", "stop", "--stay").succeeds()
    wait_until(lambda: json.loads(fed.start("fedrs-server", "status", "--json").succeeds())["outcome"] == "stopped")
    fed.start("fedrs-server", "stop").succeeds()
    coordinator.succeeds()


def test_a_renewed_server_keeps_its_host_names_and_bad_orders_change_nothing(federation):
    fed = federation("network.coordinator=fl.example.org:7600")
    fed.start("fedrs", "kit", "renew", "coordinator", "--host", "192.0.2.7").succeeds()
    fed.start("fedrs", "kit", "renew", "coordinator").succeeds()
    assert {"fl.example.org", "192.0.2.7"} < set(hosts_of(fed.kit(Role.COORDINATOR).certificate))

    before = {file: file.read_bytes() for file in fed.home.rglob("*") if file.is_file()}
    fed.start("fedrs", "kit", "add", 0).rejects("already exists", "renew")
    fed.start("fedrs", "kit", "add", "moon").rejects("a station's id")
    fed.start("fedrs", "kit", "renew", 9).rejects("no kit", "kit add")
    fed.start("fedrs", "kit", "add", 9, "--request", "federation.toml").rejects("not a signing request")
    fed.start("fedrs", "kit", "add", 9, "--authority", "nowhere").rejects("no authority")
    fed.start("fedrs", "kit", "renew", "coordinator", "--host", "a b").rejects("neither a host name")
    assert before == {file: file.read_bytes() for file in fed.home.rglob("*") if file.is_file()}
    assert kits.load(fed.home / "kits" / "admin").party.role == Role.ADMIN
