"""The rules, in the real engine, on updates whose right total can be worked out by hand."""

import weakref

import numpy as np
import pytest

from fedrs_common.algorithms.base import Summand
from fedrs_common.config import parse
from fedrs_common.config.layers import combined
from fedrs_common.errors import InputError
from fedrs_common.protocol import layouts
from fedrs_common.protocol.weighing import Weighing
from fedrs_common.tensors import Tensors
from fedrs_proto.v1.coordinator_pb2 import PHASE_TRAIN
from fedrs_server.aggregation import rules
from fedrs_server.aggregation.plain import PlainSummation
from fedrs_server.aggregation.rules import stack
from tests.support.scripted import TinyRun


def change(value):
    return Tensors(w=np.full(3, value, np.float32))


def fedavg(value, images=1):
    return Summand({"delta": change(value * images)}, {"images": images})


def scaffold(value, control):
    return Summand({"delta": change(value), "control": change(control)}, {"stations": 1})


def one_round(path, rule, summands, *settings):
    def script(station, task):
        summand = summands[station]
        images = summand.counts.get("images", 1)
        return layouts.update(summand, {}, float(images > 0), images) if task.phase == PHASE_TRAIN else None

    usual = f"aggregation.rule={rule}", f"stations.count={len(summands)}", "training.rounds=1"
    run = TinyRun(path, *usual, *settings, script=script)
    run.engine.run(run.fleet)
    return run, run.folder.records()[0]


@pytest.mark.parametrize("schedule", ["rounds", "buffered"])
@pytest.mark.parametrize(
    ("rule", "moved", "screened"),
    [
        ("mean", 30.1, []),
        ("median", 3, []),
        ("trimmed-mean", 10 / 3, []),
        ("krum", 2.75, [1]),
        ("screened", 21 / 8, [1]),
    ],
)
def test_one_wild_change_among_five(tmp_path, schedule, rule, moved, screened):
    summands = [fedavg(1, 2), fedavg(140, 2), fedavg(2, 3), fedavg(3, 1), fedavg(5, 2)]
    run, record = one_round(tmp_path, rule, summands, f"stations.schedule={schedule}")
    assert run.weight() == pytest.approx(moved)
    assert record["dropped"] == {str(station): "screened" for station in screened}


@pytest.mark.parametrize("schedule", ["rounds", "buffered"])
@pytest.mark.parametrize("rule", ["mean", "median", "trimmed-mean", "krum", "screened"])
def test_an_update_is_let_go_before_the_next_is_decoded(tmp_path, monkeypatch, schedule, rule):
    decode, decoded, held = PlainSummation.decode, [], []

    def watched(*arguments):
        held.append(sum(earlier() is not None for earlier in decoded))
        update = decode(*arguments)
        decoded.extend(weakref.ref(array) for name, array in update.items() if name.startswith("change/"))
        return update

    monkeypatch.setattr(PlainSummation, "decode", watched)
    one_round(tmp_path, rule, [fedavg(2, 10**7), fedavg(0, 0), *[fedavg(1, 10)] * 4], f"stations.schedule={schedule}")
    assert len(decoded) >= 5
    assert not any(held)


@pytest.mark.parametrize("rule", ["median", "trimmed-mean", "krum", "screened"])
def test_two_updates_are_both_taken(tmp_path, rule):
    run, record = one_round(tmp_path, rule, [fedavg(1), fedavg(99)])
    assert (run.weight(), record["dropped"]) == (50, {})


@pytest.mark.parametrize("rule", ["median", "trimmed-mean", "krum", "screened"])
def test_a_wild_control_is_kept_out_though_its_first_change_is_usual(tmp_path, rule):
    summands = [scaffold(1, 100 if station == 3 else 2) for station in range(5)]
    run, record = one_round(tmp_path, rule, summands, "training.algorithm=scaffold")
    assert run.weight() == 1
    assert run.folder.restore().state.shared["control"]["w"][0] == pytest.approx(2 * len(record["aggregated"]) / 5)


def test_krum_keeps_the_quorum_and_takes_the_share_that_it_is_given(tmp_path):
    summands = [fedavg(value) for value in (1, 2, 3, 50, 90)]
    assert one_round(tmp_path / "two", "krum", summands, "aggregation.tolerate=0.4")[1]["aggregated"] == [0, 1, 2]
    assert not one_round(tmp_path / "all", "krum", summands, "stations.quorum=5")[1]["dropped"]


def test_screened_caps_a_vast_count_at_half_of_the_weight(tmp_path):
    run, record = one_round(tmp_path, "screened", [fedavg(2, 10**7), *[fedavg(1, 10)] * 4])
    assert (record["capped"], record["dropped"]) == ([0], {})
    assert run.weight() == pytest.approx((2 * 40 + 40) / 80)


def test_a_cap_cuts_the_steps_that_fednova_is_told_of_too(tmp_path):
    sizes = (100, 10, 10, 10, 10)
    summands = [Summand({"per_step": change(n)}, {"images": n}, {"steps": n / 7}) for n in sizes]
    run, record = one_round(tmp_path, "screened", summands, "training.algorithm=fednova")
    assert (run.weight(), record["capped"]) == (pytest.approx(7), [0])


def test_a_last_image_that_joins_the_batch_before_it_is_no_step(tmp_path):
    _, record = one_round(tmp_path, "screened", [fedavg(4, 33), *[fedavg(1, 32)] * 4])
    assert record["dropped"] == {"0": "screened"}


def test_a_long_change_is_allowed_to_a_station_that_takes_more_steps(tmp_path):
    _, record = one_round(tmp_path, "screened", [fedavg(10, 320), fedavg(10, 32), *[fedavg(1, 32)] * 3])
    assert record["dropped"] == {"1": "screened"}


def test_slices_cross_stations_and_tensors_and_a_station_with_no_weight_has_no_row(tmp_path, monkeypatch):
    monkeypatch.setattr(stack, "SLICE_VALUES", 12)
    rng, weights = np.random.default_rng(0), (2, 0, 5, 1)
    own = {"change/d/a": rng.normal(size=(4, 3, 5)), "change/d/b": rng.normal(size=4), "buffer/v": rng.random((4, 6))}
    updates = [
        (s, Tensors({name: rows[s] * (1 if name == "buffer/v" else n) for name, rows in own.items()}))
        for s, n in enumerate(weights)
    ]
    for station, update in updates:
        update["count/images"] = np.asarray(weights[station])
    weighing = Weighing(config_with().make_algorithm(), ("d",), is_declared=True)
    with (tmp_path / "stack").open("w+b") as file:
        stacked = stack.Stack(file, weighing, updates)
        assert max(piece.values.size for piece in stacked.slices()) == 12
        total = stacked.total(lambda values: stack.trimmed_mean(values, 1))
    assert (stacked.stations, total["count/images"]) == ([0, 2, 3], 8)
    for name, rows in own.items():
        expected = np.median(rows[[0, 2, 3]], axis=0) * (4 if name == "buffer/v" else 8)
        np.testing.assert_allclose(total[name], expected, rtol=1e-6)


def config_with(*assignments):
    return parse(combined(assignments=["data.classes=['a', 'b']", *assignments]))


@pytest.mark.parametrize(
    ("rule", "others", "complaint"),
    [
        ("screened", ["privacy.secure_aggregation=true"], "masks show only their sum.*max_update_norm"),
        ("median", ["training.algorithm=feddp", "data.test_path=t"], "privacy.clip still bounds"),
        ("krum", ["training.algorithm=fed3r", "model.frozen=true"], "Set aggregation.rule = 'screened'"),
        ("median", ["training.algorithm=local"], "no updates to combine"),
        ("median", ["aggregation.tolerate=0.1"], "is for trimmed-mean and krum"),
        ("trimmed_mean", [], "Unknown rule.*trimmed-mean"),
    ],
)
def test_a_rule_is_refused_where_it_cannot_work(rule, others, complaint):
    with pytest.raises(InputError, match=complaint):
        rules.named_in(config_with(f"aggregation.rule={rule}", *others))
