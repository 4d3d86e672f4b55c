"""Kits that expire after their program has started. No program starts with one, so its parts are given one here."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import grpc
import pytest

from fedrs_client.connection.byte_limits import ByteLimits
from fedrs_client.connection.heartbeat import Heartbeat
from fedrs_client.connection.inbox import Inbox
from fedrs_client.connection.link import Link
from fedrs_common.credentials.authority import Authority
from fedrs_common.credentials.federation import AUTHORITY_FOLDER
from fedrs_common.credentials.kits import Role
from fedrs_common.errors import InputError
from fedrs_common.protocol.plan import Plan
from fedrs_common.rpc import channels
from fedrs_common.wire.ledger import Ledger
from fedrs_data_server.reporter import Reporter
from fedrs_proto.v1.control_pb2 import StatusRequest
from fedrs_proto.v1.coordinator_pb2 import Readiness
from fedrs_server import admin
from tests.support.processes import PATIENCE_S, PLAIN


def expired(fed, party):
    kit = fed.kit(party)
    return Authority.load(fed.home / AUTHORITY_FOLDER).issue(
        kit.party, kit.folder, fed.address, life=-timedelta(hours=1)
    )


@contextmanager
def attending(fed, kit):
    inbox, allowance = Inbox(), ByteLimits(fed.home / "spent.json", max_rate=None, budget=None)
    with Link(fed.address, kit, Role.COORDINATOR, allowance, inbox.fail) as link, Heartbeat(link, inbox, "") as stream:
        yield link, inbox, stream


def test_each_party_that_is_turned_away_says_that_its_own_kit_has_expired(federation):
    fed = federation()
    fed.coordinator().says("Coordinating")
    with attending(fed, expired(fed, 1)) as (_, inbox, _), pytest.raises(InputError, match=r"expired on .* renew 1`"):
        inbox.check(None, pause=PATIENCE_S)

    reporter = Reporter(Ledger(), fed.address, expired(fed, Role.DATA_SERVER), on_run=print)
    with pytest.raises(InputError, match=r"expired on .* renew data-server`"):
        asyncio.run(asyncio.wait_for(reporter.until_the_run_ends(), PATIENCE_S))

    with (
        pytest.raises(InputError, match=r"expired on .* renew admin`"),
        admin.control(fed.address, expired(fed, Role.ADMIN)) as control,
    ):
        control.GetStatus(StatusRequest(), timeout=PATIENCE_S)


@pytest.mark.parametrize("masked", ["true", "false"])
def test_a_connected_station_with_an_expired_kit_leaves_only_for_a_masked_sum(federation, scenes, masked):
    fed = federation(f"privacy.secure_aggregation={masked}", "--allow-plain-aggregation")
    fed.coordinator(), fed.station(0, "--data", scenes), fed.station(1, "--data", scenes)
    with attending(fed, fed.kit(2)) as (link, inbox, stream):
        plan = inbox.next_plan(even_if_over=True)
        link.kit = expired(fed, 2)
        stream.declare(plan, Readiness(run_id=Plan.from_json(plan).run_id))
        if masked == "true":
            with pytest.raises(InputError, match=r"expired on .* renew 2`"):
                inbox.next_task(plan)
        else:
            assert inbox.next_task(plan).round == 1


def test_a_station_waits_for_the_coordinators_kit_to_be_renewed_and_says_why(federation, scenes):
    fed = federation(*PLAIN, "stations.count=1", "training.rounds=1")
    stale = grpc.server(ThreadPoolExecutor(1))
    stale.add_secure_port(fed.address, channels.server_credentials(expired(fed, Role.COORDINATOR)))
    stale.start()
    try:
        station, complaint = fed.station(0, "--data", scenes), f"The kit of the server at {fed.address} has expired"
        station.says(complaint)
        fed.start("fedrs-server", "status").rejects(complaint, "fedrs kit renew")
    finally:
        stale.stop(0).wait()
    fed.coordinator().succeeds()
    assert station.succeeds().count(complaint) == 1
