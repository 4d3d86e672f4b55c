"""A station's transfers for one task, in this process and against a real coordinator."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import torch

from fedrs_client import preparation
from fedrs_client.answering import Answering
from fedrs_client.connection import transfers
from fedrs_client.connection.byte_limits import ByteLimits
from fedrs_client.connection.inbox import Inbox
from fedrs_client.connection.link import Link
from fedrs_client.options import Options
from fedrs_client.own_config import OwnConfig
from fedrs_client.store.state_folder import StateFolder
from fedrs_common.credentials.kits import Role
from fedrs_common.wire import pieces
from fedrs_common.wire.chunks import PayloadError
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1 import coordinator_pb2 as pb
from fedrs_proto.v1.tensors_pb2 import Chunk
from tests.support.proxy import Proxy
from tests.support.puppet import Puppet

RATE = 1_000_000


def go_on(pause=0.0):
    pass


@pytest.fixture
def station(federation, scenes, tmp_path):
    """A puppet takes the tasks, so that a test can change them."""

    def start(*assignments):
        fed = federation(f"data.test_path={scenes}", "stations.count=1", *assignments)
        fed.coordinator()
        puppet, proxy = stack.enter_context(Puppet(fed, 0)), stack.enter_context(Proxy(fed.address))
        inbox, limits = Inbox(), ByteLimits(tmp_path / "spent.json", max_rate=RATE, budget=None)
        link = stack.enter_context(Link(proxy.address, fed.kit(0), Role.COORDINATOR, limits, inbox.fail))
        state, cpu = StateFolder(tmp_path / "state", 0), torch.device("cpu")
        stack.enter_context(state.claimed())
        options = Options(
            fed.kit(0), "", state, proxy.address, None, scenes, OwnConfig(), None, None, cpu, limits, False, False
        )
        worker = preparation.prepare(puppet.plan, options, inbox, lambda: None, go_on, lambda text: None)
        answers, refusals = [], []
        outgoing = SimpleNamespace(
            answer=lambda task, *said: answers.append(said), refusal=lambda task, refusal: refusals.append(refusal)
        )
        link.follow(puppet.plan.config)
        answering = Answering(worker, link, state.transfers, limits, outgoing)

        def perform(task, seconds_left):
            task.seconds_left = seconds_left
            answering.perform(task, go_on)

        return SimpleNamespace(
            fed=fed,
            puppet=puppet.ready(),
            proxy=proxy,
            link=link,
            limits=limits,
            perform=perform,
            answers=answers,
            refusals=refusals,
            folder=state.transfers,
        )

    with ExitStack() as stack:
        yield start


def think_the_rate_is(rate, station):
    """So that the time which the work takes does not matter, and the test does not wait."""
    station.limits.seconds_for = lambda size: pieces.on_the_wire(size, rate) / rate


def test_a_station_that_cannot_finish_in_time_declines_before_it_downloads(station, caplog):
    slow = station("compression.codec=none")
    task = slow.puppet.next()
    slow.perform(task, 0.4)  # Enough for either transfer, but not for both.
    (refusal,) = slow.refusals
    assert refusal.reason == pb.Refusal.REASON_TOO_SLOW
    for words in (f"{task.parts[0].bytes + 4} bytes down", f"--max-rate of {RATE}", "stations.deadline_s", "away_s"):
        assert words in refusal.detail
    assert [refusal.detail in record.message for record in caplog.records if record.levelname == "WARNING"] == [True]
    assert sum(slow.proxy.bytes.values()) < 10_000

    slow.perform(slow.puppet.next(), 600)
    assert slow.fed.rounds_done(1)[0]["attempts"] == [{"cohort": [0], "dropped": {"0": "late"}}]


def test_it_declines_again_before_it_uploads_and_keeps_the_answer_for_the_next_attempt(station):
    slow = station("compression.codec=lossless")  # The model is the seeded one, and the answer's size is unknown.
    think_the_rate_is(10, slow)
    slow.perform(slow.puppet.next(), 600)
    (kept,) = slow.folder.glob("answer-*")
    assert f"0 bytes down and {Spool(kept, Chunk).received} up" in slow.refusals[0].detail
    assert (sum(slow.proxy.bytes.values()) < 10_000, slow.answers) == (True, [])

    slow.perform(slow.puppet.next(), 0)
    assert slow.answers == [(kept.suffix[1:], kept.stat().st_size)]
    assert slow.fed.rounds_done(1)[0]["aggregated"] == [0]


def test_only_what_is_still_to_be_moved_counts_against_the_deadline(station):
    slow = station("compression.codec=lossless")
    think_the_rate_is(10, slow)
    slow.perform(slow.puppet.next(), 600)
    task, (kept,) = slow.puppet.next(), slow.folder.glob("answer-*")
    answer = Spool(kept, Chunk)
    data = b"".join(map(pieces.framed, answer.serialised()))
    offer = pb.Offer(task=task.key, answer=kept.suffix[1:])
    slow.puppet.stub.SendPieces(iter([pb.AnswerPiece(offer=offer, total=len(data), data=data[:-1000])]))
    slow.perform(task, 600)
    assert (len(slow.refusals), slow.fed.rounds_done(1)[0]["aggregated"]) == (1, [0])


def test_a_download_that_the_coordinator_now_answers_otherwise_begins_again(station, tmp_path):
    real = station("compression.codec=quantized", "training.rounds=2")
    first = real.puppet.next()
    real.perform(first, 0)
    part = real.puppet.next().parts[0]
    difference = list(real.puppet.stub.FetchPart(pb.PartRequest(part=part, held=first.parts[0].version)))
    whole = list(real.puppet.stub.FetchPart(pb.PartRequest(part=part)))
    assert difference[0].difference

    for name, begun, left_off in (("other", difference, 0), ("same", whole, 1000)):
        spool, request = Spool(tmp_path / name, Chunk), pb.PartRequest(part=part)
        spool.add_bytes(pieces.framed(begun[0].SerializeToString())[:1000])
        assert transfers.left_to_download(real.link, request, spool, go_on) == part.bytes + 4 - left_off
        transfers.download(real.link, "FetchPart", request, spool, 10**7, go_on)
        assert list(spool.read()) == whole
    with pytest.raises(PayloadError, match="more than the model can take"):
        transfers.download(real.link, "FetchPart", request, Spool(tmp_path / "small", Chunk), 5000, go_on)
