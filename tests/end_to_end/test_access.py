import dataclasses

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from fedrs_common.credentials.authority import Authority
from fedrs_common.credentials.kits import Party, Role
from fedrs_common.rpc import channels
from fedrs_proto.v1.control_pb2 import StopRequest
from fedrs_proto.v1.control_pb2_grpc import ControlStub
from fedrs_proto.v1.coordinator_pb2 import Refusal
from fedrs_proto.v1.coordinator_pb2_grpc import CoordinatorStub
from tests.support.puppet import Puppet


def health(channel, **options):
    return health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=60, **options).status


@pytest.mark.parametrize("role", [Role.COORDINATOR, Role.DATA_SERVER])
def test_a_server_answers_only_certificates_of_its_own_authority(federation, role):
    fed = federation()
    own = fed.kit(0)
    fed.coordinator() if role == Role.COORDINATOR else fed.data_server()
    address = fed.address if role == Role.COORDINATOR else fed.config.network.data_server
    with channels.dial(address, own, role) as channel:
        assert health(channel, wait_for_ready=True) == health_pb2.HealthCheckResponse.SERVING
        assert f"fedrs.v1.{role.title().replace('-', '')}" in ProtoReflectionDescriptorDatabase(channel).get_services()

    foreign = Authority.create().issue(own.party, own.folder, address)
    for channel in (
        grpc.insecure_channel(address),
        channels.dial(address, dataclasses.replace(own, key_pem=None, certificate_pem=None), role),
        channels.dial(address, dataclasses.replace(foreign, authority_pem=own.authority_pem), role),
    ):
        with channel, pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
            health(channel)


def test_a_station_that_cannot_be_admitted_says_why_and_does_not_retry(federation, tmp_path):
    fed = federation()
    fed.coordinator(), fed.data_server()
    Authority.create().issue(Party(Role.STATION, 0), tmp_path / "foreign", fed.address).save()
    fed.station(0, "--kit", tmp_path / "foreign").rejects("different authorities")
    fed.station(0, "--kit", fed.kit(1).folder).rejects("belongs to station-1, not to station-0")
    fed.station(17).rejects("no kit for station-17")
    fed.station(0, "--coordinator", fed.config.network.data_server).rejects("other server")


def test_each_kit_can_make_only_the_calls_of_its_role(federation):
    fed = federation()
    fed.coordinator().says("Coordinating")
    with (
        channels.dial(fed.address, fed.kit(0), Role.COORDINATOR) as channel,
        pytest.raises(grpc.RpcError, match="for the admin kit only"),
    ):
        ControlStub(channel).Stop(StopRequest())
    with (
        channels.dial(fed.address, fed.kit(Role.ADMIN), Role.COORDINATOR) as channel,
        pytest.raises(grpc.RpcError, match="for the station kit only"),
    ):
        CoordinatorStub(channel).Decline(Refusal())


def test_a_station_cannot_answer_the_task_of_another(federation):
    fed = federation("stations.wait_for=2")
    fed.coordinator()
    with Puppet(fed, 0) as first, Puppet(fed, 1) as second, Puppet(fed, 2) as outsider:
        second.ready()
        task = first.ready().next()
        with pytest.raises(grpc.RpcError, match="not open"):
            outsider.send(task, first.valid_answer(task))


def test_two_live_stations_cannot_share_an_id(federation):
    fed = federation()
    fed.coordinator(), fed.data_server()
    first = fed.station(0)
    first.says("Ready")
    fed.station(0).rejects("Another process is running as a station")
    fed.station(0, "--state", "elsewhere").rejects("another process is online as station 0")
    assert first.alive
