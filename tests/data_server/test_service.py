import zlib

import grpc
import pytest

from fedrs_common.credentials.kits import Role
from fedrs_common.imagery import partition
from fedrs_common.imagery.patches import SceneCodec
from fedrs_common.rpc import channels
from fedrs_common.wire import pieces
from fedrs_proto.v1 import data_pb2 as pb
from fedrs_proto.v1.data_pb2_grpc import DataServerStub
from fedrs_proto.v1.tensors_pb2 import ByteRange
from tests.support.puppet import as_bytes

MASKED = ("model.name=mae", "data.image_size=64", "patches.mask_ratio=0.75")


def fetch(fed, party, start=0, fingerprint=None):
    with channels.dial(fed.config.network.data_server, fed.kit(party), Role.DATA_SERVER) as channel:
        stub = DataServerStub(channel)
        share = stub.DescribeShare(pb.ShareRequest(), wait_for_ready=True, timeout=60)
        wanted = ByteRange(length=pieces.LONGEST_CALL)
        request = pb.ScenesRequest(fingerprint=fingerprint or share.fingerprint, start=start, wanted=wanted)
        return share, b"".join(piece.data for piece in stub.DownloadScenes(request))


def test_a_station_gets_the_visible_patches_of_its_own_share_and_the_same_ones_each_time(federation):
    fed = federation(*MASKED)
    server = fed.data_server()
    fed.coordinator().says("Coordinating")
    first, stream = fetch(fed, 0)
    scenes = list(SceneCodec.of(fed.config).scenes(partition.deal(fed.config)[0], fed.config.classes))
    assert stream == as_bytes(scenes)
    assert {len(scene.positions) for scene in scenes} == {4}
    others = fetch(fed, 1)[1]
    assert others
    assert not any(scene.image in others for scene in scenes)
    with pytest.raises(grpc.RpcError, match="the share has changed"):
        fetch(fed, 1, fingerprint=first.fingerprint)

    server.kill()
    fed.data_server()
    assert fetch(fed, 0, start=5) == (first, as_bytes(scenes[5:]))


def test_a_scene_goes_on_from_any_byte_unless_the_station_holds_the_start_of_another(federation):
    fed = federation(*MASKED)
    fed.data_server()
    fed.coordinator().says("Coordinating")
    share, stream = fetch(fed, 0, start=5)
    with channels.dial(fed.config.network.data_server, fed.kit(0), Role.DATA_SERVER) as channel:
        for held, start in ((stream[:100], 100), (bytes(100), 0)):
            wanted = ByteRange(offset=100, checksum=zlib.crc32(held), length=3000)
            request = pb.ScenesRequest(fingerprint=share.fingerprint, start=5, wanted=wanted)
            sent = list(DataServerStub(channel).DownloadScenes(request))
            assert (b"".join(piece.data for piece in sent), sent[0].anew) == (stream[start:][:3000], not start)


def test_only_stations_get_images(federation):
    fed = federation()
    fed.data_server()
    with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED"):
        fetch(fed, Role.COORDINATOR)


def test_nobody_gets_images_while_the_coordinator_cannot_say_who_is_revoked(federation):
    fed = federation()
    fed.data_server()
    with pytest.raises(grpc.RpcError, match="who is revoked"):
        fetch(fed, 0)


def test_a_station_notices_a_data_server_with_other_settings(federation):
    fed = federation()
    fed.coordinator().says("Coordinating")
    fed.edit("seed = 0", "seed = 1")
    fed.data_server()
    fed.station(0).rejects("seed is 1, not 0", "same config")
