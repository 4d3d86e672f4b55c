"""The two real sides of secure aggregation, joined directly, with a fleet that loses stations and can lie."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedrs_client.work.secure_sum import SecureSum
from fedrs_common.credentials.authority import Authority
from fedrs_common.credentials.kits import Party, Role
from fedrs_common.models.blueprint import Blueprint
from fedrs_common.privacy import masks, shamir
from fedrs_common.privacy.graph import threshold
from fedrs_common.privacy.masks import ProtocolError
from fedrs_common.protocol import layouts
from fedrs_common.protocol.adverts import advertise
from fedrs_common.protocol.encodings import Encodings
from fedrs_common.protocol.plan import Plan
from fedrs_common.protocol.weighing import Weighing
from fedrs_common.tensors import Tensors, layout_of
from fedrs_common.wire import chunks
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1 import secure_pb2 as pb
from fedrs_proto.v1.coordinator_pb2 import PHASE_TRAIN, Part, Task
from fedrs_proto.v1.tensors_pb2 import Chunk
from fedrs_server.aggregation.secure import SecureSummation
from fedrs_server.aggregation.summation import Request
from fedrs_server.fleet import Absence, Answers, Dropped
from fedrs_server.store.seals import Seals
from tests.support.processes import small_config

STEPS = ["terms", "adverts", "envelopes", "survivors", "confirmations"]
CHANGE = "change/delta/w"
MODEL = {"model": Tensors(w=np.ones(2))}
AUTHORITY = Authority.create()
CONFIG = small_config("sample", "privacy.secure_aggregation=true", "compression.codec=quantized")
ALGORITHM = CONFIG.make_algorithm()


def update(station):
    change = np.random.default_rng(station).normal(size=5000).astype(np.float32)
    return Tensors({CHANGE: change, "count/images": np.asarray(100 + station)})


class Cohort:
    """`lost` maps a station to the step at which it goes silent. `tamper` may change any task on its way."""

    def __init__(self, folder, size, lost=None, tamper=lambda station, task: None, **policy):
        self.folder, self.size, self.lost, self.tamper = folder, size, lost or {}, tamper
        self.policy = {"min_cohort": 3, "once": False, **policy}
        self.kits = [AUTHORITY.issue(Party(Role.STATION, station), folder, "") for station in range(size)]
        answers, weighing = {PHASE_TRAIN: layout_of(update(0))}, Weighing(ALGORITHM, ("delta",), is_declared=True)
        self.encodings = Encodings(CONFIG, ALGORITHM, layouts.Layouts({}, answers, {}, weighing))
        self.parts = dict.fromkeys(range(size), MODEL)
        self.plain, self.tasks, self.sent, self.revoked = {}, {}, {}, set()

    def sum(self, round=1):
        versions = SimpleNamespace(as_received=lambda part: MODEL[part.name])
        task = Task(key="train", phase=PHASE_TRAIN, round=round, parts=[Part(name="model", version="1")])
        summation = SecureSummation(self.encodings, versions, Seals(self.folder / "seals"), "ab", AUTHORITY.pem)
        return summation.sum(self, Request(task, dict.fromkeys(range(self.size), task), scales=[1.0]))

    def perform(self, station, task):
        """Each step gets a new SecureSum, as if the station had restarted."""
        secure_sum = SecureSum(self.kits[station], station, "ab", self.folder / str(station), **self.policy)
        if not task.secure.HasField("envelopes"):
            return secure_sum.respond(task, self.parts[station])

        def produce(terms):
            self.ring = self.encodings.ring(terms)
            self.plain[station] = self.ring.shrink(update(station), np.random.default_rng(station))
            return self.plain[station].map(np.copy)

        return secure_sum.mask(task, self.parts[station], produce)

    def post(self, tasks, size_limit):
        self.posted = tasks

    def cancel(self, stations):
        self.posted = {}

    def collect(self, until):
        answers = Answers()
        for station, original in self.posted.items():
            task, step = Task.FromString(original.SerializeToString()), original.secure.WhichOneof("step")
            if station in self.lost and STEPS.index(step) >= STEPS.index(self.lost[station]):
                answers.absent[station] = Absence(Dropped.OFFLINE)
                continue
            self.tamper(station, task)
            self.tasks[station, step] = task
            try:
                sent = self.sent[station, step] = self.perform(station, task)
            except ProtocolError as error:
                answers.absent[station] = Absence(Dropped.REFUSED, str(error))
                continue
            spool = answers.arrived[station] = Spool(self.folder / f"{station}.{task.key}", Chunk)
            spool.delete()
            spool.extend(chunks.encode(sent, compress=False) if step == "envelopes" else chunks.encode_message(sent))
        return answers

    def tell(self, station, notice):
        pass

    def assert_exact(self, result):
        in_the_sum = [s for s in range(self.size) if self.lost.get(s, "survivors") in STEPS[3:]]
        assert result.counted == in_the_sum
        signed = [self.plain[s][CHANGE].view(f"i{self.plain[s][CHANGE].itemsize}").astype(np.int64) for s in in_the_sum]
        step = 24 / ((2 ** (8 * self.plain[in_the_sum[0]][CHANGE].itemsize - 1) - 1) // self.size)
        assert np.array_equal(result.total[CHANGE], (sum(signed) * step).astype(np.float32))
        assert result.total["count/images"] == sum(100 + station for station in in_the_sum)


@pytest.mark.slow
@settings(max_examples=30)
@given(st.integers(3, 11), st.data())
def test_the_sum_is_exact_whoever_drops_out_at_whatever_step(size, data):
    lost = data.draw(st.dictionaries(st.integers(0, size - 1), st.sampled_from(STEPS), max_size=size - threshold(size)))
    with tempfile.TemporaryDirectory() as folder:
        cohort = Cohort(Path(folder), size, lost)
        cohort.assert_exact(cohort.sum())


@pytest.mark.slow
def test_a_large_cohort_recovers_over_a_sparse_graph(tmp_path):
    cohort = Cohort(tmp_path, 40, lost=dict(enumerate(STEPS * 2)))
    cohort.assert_exact(cohort.sum())
    assert len(cohort.tasks[20, "adverts"].secure.adverts.by_station) <= 32


@pytest.mark.parametrize("step", STEPS)
def test_below_the_threshold_nothing_can_be_opened(tmp_path, step):
    cohort = Cohort(tmp_path, 6, lost={0: step, 1: step})
    result = cohort.sum()
    assert (result.counted, result.total, result.final) == ([], {}, step in STEPS[3:])
    assert sum(sent_at == "confirmations" for _, sent_at in cohort.sent) < threshold(6)
    cohort.lost = {}
    cohort.assert_exact(cohort.sum(round=2))


def test_a_station_releases_one_kind_of_share_for_each_peer(tmp_path):
    cohort = Cohort(tmp_path, 4, lost={3: "envelopes"})
    cohort.sum()
    for owner in range(4):
        kept = SecureSum(None, owner, "ab", tmp_path / str(owner), **cohort.policy)._load(cohort.tasks[owner, "terms"])
        shares = {holder: cohort.sent[holder, "confirmations"].by_station[owner] for holder in range(3)}
        assert shamir.combine(shares) == (kept.own.masking if owner == 3 else kept.own.seed)


def test_a_station_confirms_one_survivor_list_and_masks_once(tmp_path):
    cohort = Cohort(tmp_path, 5)
    cohort.sum()
    other = cohort.tasks[0, "survivors"]
    other.secure.survivors.stations.pop()
    with pytest.raises(ProtocolError, match="already confirmed other survivors"):
        cohort.perform(0, other)
    with pytest.raises(ProtocolError, match="has used these masks"):
        cohort.perform(0, cohort.tasks[0, "envelopes"])


@pytest.mark.parametrize(("once", "round"), [(False, 1), (True, 2)])
def test_stations_refuse_a_second_sum_of_the_same_update(tmp_path, once, round):
    cohort = Cohort(tmp_path, 4, once=once)
    cohort.sum()
    (tmp_path / "seals" / f"seal-{PHASE_TRAIN}.safetensors").unlink()
    assert set(cohort.sum(round).refusals.values()) == {"this answer has already entered a sum"}


def test_after_a_restart_a_sealed_sum_is_finished_with_its_own_survivors(tmp_path):
    cohort = Cohort(tmp_path, 6, lost={5: "envelopes", 0: "survivors", 1: "survivors"})
    assert cohort.sum().counted == []
    cohort.lost = {}
    result = cohort.sum()
    cohort.lost = {5: "envelopes"}
    cohort.assert_exact(result)
    assert result.absent[5].reason == "offline"


def test_a_coordinator_that_shows_stations_different_survivors_gets_no_share(tmp_path):
    def split(station, task):
        if task.secure.HasField("survivors") and station < 3:
            task.secure.survivors.stations.remove(5)

    cohort = Cohort(tmp_path, 6, tamper=split)
    assert set(cohort.sum().refusals.values()) == {"too few of its neighbours confirmed the same survivors"}
    assert not any(step == "confirmations" for _, step in cohort.sent)


def shorten_survivors(task):
    del task.secure.survivors.stations[2:]


def withhold_envelopes(task):
    for peer in (2, 3, 4):
        del task.secure.envelopes.by_station[peer]


def swap_keys(task):
    adverts = task.secure.adverts.by_station
    adverts[1].keys = adverts[2].keys


def pose_as_a_peer(task):
    adverts = task.secure.adverts.by_station
    adverts[1].CopyFrom(adverts[2])


@pytest.mark.parametrize(
    ("step", "change", "refusal"),
    [
        ("survivors", shorten_survivors, "too few survived"),
        ("envelopes", withhold_envelopes, "too few of its neighbours sent shares"),
        ("adverts", swap_keys, "not signed by it"),
        ("adverts", pose_as_a_peer, "not signed by it"),
        ("terms", lambda task: task.ClearField("secure"), "asks for an answer without it"),
    ],
)
def test_a_station_refuses_a_step_that_would_expose_it(tmp_path, step, change, refusal):
    cohort = Cohort(
        tmp_path, 5, tamper=lambda station, task: station == 0 and task.secure.HasField(step) and change(task)
    )
    cohort.sum()
    with pytest.raises(ProtocolError, match=refusal):
        cohort.perform(0, cohort.tasks[0, step])


class KeyCopier(Cohort):
    """Station 0 colludes. It advertises the masking key of station 2, so that the masks of station 1 would cancel."""

    def __init__(self, folder, encoded):
        super().__init__(folder, 4, tamper=self.show_the_copy)
        self.encoded = encoded

    def show_the_copy(self, station, task):
        if station == 1 and task.secure.HasField("adverts"):
            adverts = task.secure.adverts.by_station
            keys = pb.Keys.FromString(adverts[0].keys)
            keys.masking = self.encoded(pb.Keys.FromString(adverts[2].keys).masking)
            adverts[0].CopyFrom(advertise(self.kits[0], keys, task.secure.sum + masks.parts_hash(MODEL)))
        if station == 1 and task.secure.HasField("envelopes"):
            del task.secure.envelopes.by_station[3]


@pytest.mark.parametrize("encoded", [lambda key: key, lambda key: key[:-1] + bytes([key[-1] | 128])])
def test_a_station_refuses_a_neighbour_that_copies_anothers_key_in_any_encoding(tmp_path, encoded):
    result = KeyCopier(tmp_path, encoded).sum()
    assert (result.refusals, result.counted) == ({1: "stations 0 and 2 advertise the same key"}, [0, 2, 3])


@pytest.mark.parametrize("bound", [True, False])
def test_a_copied_key_would_cancel_no_mask_even_if_it_were_taken(tmp_path, monkeypatch, bound):
    monkeypatch.setattr(masks, "require_distinct", lambda *_: None)

    def unbound(station, private, peer, public, sum):
        return masks.agree(private, public, sum), 1 if station < peer else -1

    if not bound:  # It shows that the copied key would work otherwise.
        monkeypatch.setattr(masks, "pairwise", unbound)
    cohort = KeyCopier(tmp_path, lambda key: key)
    cohort.sum()
    # The coordinator is given the seed of every survivor's own mask.
    seed = SecureSum(None, 1, "ab", tmp_path / "1", **cohort.policy)._load(cohort.tasks[1, "terms"]).own.seed
    upload = cohort.sent[1, "envelopes"]
    masks.apply(upload, [(seed, -1)])
    uncovered = np.mean(upload[CHANGE] == cohort.plain[1][CHANGE])
    assert uncovered < 0.02 if bound else uncovered == 1


def test_a_station_given_another_model_than_its_cohort_is_in_no_sum(tmp_path):
    cohort = Cohort(tmp_path, 4)
    cohort.parts[0] = {"model": Tensors(w=np.zeros(2))}
    assert cohort.sum().counted == [1, 2, 3]
    adverts = pb.Adverts(by_station={peer: cohort.sent[peer, "terms"] for peer in (1, 2, 3)})
    task = cohort.tasks[0, "terms"]
    task.secure.adverts.CopyFrom(adverts)
    with pytest.raises(ProtocolError, match="this sum and model"):
        cohort.perform(0, task)


def test_a_station_refuses_a_cohort_below_its_minimum(tmp_path):
    assert set(Cohort(tmp_path, 4, min_cohort=5).sum().refusals.values()) == {"the cohort is smaller than 5"}


def test_neighbours_uphold_a_stations_minimum_after_it_has_uploaded(tmp_path):
    class OneIsStrict(Cohort):
        def perform(self, station, task):
            self.policy["min_cohort"] = 5 if station == 0 else 3
            return super().perform(station, task)

    cohort = OneIsStrict(tmp_path, 5, {4: "envelopes"})
    assert (cohort.sum().counted, any(step == "survivors" for _, step in cohort.tasks)) == ([], False)
    task = cohort.tasks[1, "envelopes"]
    task.secure.survivors.stations.extend(range(4))
    with pytest.raises(ProtocolError, match="too few survived"):
        cohort.perform(1, task)


def test_one_wrong_share_does_not_lose_the_sum(tmp_path):
    class WrongShare(Cohort):
        def perform(self, station, task):
            sent = super().perform(station, task)
            if station == 0 and task.secure.HasField("confirmations"):
                sent.by_station[2] = bytes(33)
            return sent

    cohort = WrongShare(tmp_path, 4)
    cohort.assert_exact(cohort.sum())


def test_stations_with_different_training_settings_sign_different_terms():
    def commitment(*settings):
        blueprint = Blueprint(name="cnn", classes=("a", "b"), image_size=32)
        plan = Plan(run_id="ab", config=small_config("sample", *settings), blueprint=blueprint, width=1)
        assert Plan.from_json(plan.to_json()).commitment == plan.commitment
        return plan.commitment

    assert commitment("training.lr=1") == commitment("training.lr=1", "training.rounds=9") != commitment()
    assert commitment("data.aliases={woods = 'Forest'}") != commitment() != commitment("stations.count=4")


def test_a_sum_that_a_station_corrupted_is_discarded(tmp_path, caplog):
    class Faulty(Cohort):
        def perform(self, station, task):
            sent = super().perform(station, task)
            if station == 0 and task.secure.HasField("envelopes"):
                sent[CHANGE][7] ^= 64
            return sent

    assert Faulty(tmp_path, 4).sum().counted == []
    assert "is discarded" in caplog.text
