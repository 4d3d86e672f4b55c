"""Parties that speak different protocols part at once, and say which side to upgrade."""

import grpc
import pytest

from fedrs_common.rpc.protocol_number import PROTOCOL
from tests.support.puppet import Puppet


def without_newer_keys(fed):
    fed.edit('encoding = "utf-8"\n', "")
    fed.edit("exact = false\n", "")
    return fed


def test_an_older_station_is_told_to_upgrade_and_the_coordinator_says_so_too(federation, release):
    fed = federation()
    coordinator = fed.coordinator()
    told = release(2, "-m", "fedrs_client", "--id", 0, cwd=fed.home).ends(2)
    for said in (told, coordinator.output):
        assert "Upgrade fedrs on station 0" in said


def test_a_newer_station_is_told_to_upgrade_the_coordinator(federation):
    fed = federation()
    fed.coordinator()
    with pytest.raises(grpc.RpcError, match="Upgrade fedrs on the coordinator"):
        Puppet(fed, 0, protocol=PROTOCOL + 1)


def test_a_station_and_a_data_server_leave_an_older_coordinator(federation, release):
    fed = without_newer_keys(federation())
    release(2, "-m", "fedrs_server", "start", cwd=fed.home)
    for process in (fed.station(0), fed.data_server()):
        process.rejects("Upgrade fedrs on the coordinator")


def test_a_station_leaves_an_older_data_server(federation, release):
    fed = without_newer_keys(federation())
    fed.coordinator()
    release(2, "-m", "fedrs_data_server", "start", cwd=fed.home)
    fed.station(0).rejects("Upgrade fedrs on the data server")
