"""An algorithm declares what it multiplies its changes by, and no feature guesses it."""

from dataclasses import replace

import numpy as np
import pytest

from fedrs_common.algorithms.base import Algorithm, Summand
from fedrs_common.algorithms.fedavg import FedAvg
from fedrs_common.algorithms.fedavgm import FedAvgM
from fedrs_common.config import parse
from fedrs_common.config.layers import combined
from fedrs_common.errors import InputError
from fedrs_common.models.blueprint import Blueprint
from fedrs_common.protocol.layouts import Layouts
from fedrs_common.protocol.plan import Plan
from fedrs_common.tensors import Tensors

SENT = {"count/images": 40, "count/stations": 1, "count/n": 30, "statistic/weight": 0.3}
RULE, BOUND, BUFFERED = "aggregation.rule=median", "training.max_update_norm=1", "stations.schedule=buffered"


def weighing_of(*settings, algorithm=None):
    config = parse(combined(assignments=["data.classes=['a', 'b']", *settings]))
    plan = Plan(run_id="0", config=config, blueprint=Blueprint(name="cnn", classes=("a", "b"), image_size=16), width=1)
    return Layouts.of(plan, algorithm or config.make_algorithm(), Tensors(w=np.ones(3, np.float32)), Tensors()).weighing


def plug_in(changes=("d",), counts=("n",), statistics=(), base=Algorithm, **methods):
    def contribute(self, state, memory, site):
        delta = site.fit(state.weights).delta
        return Summand(dict.fromkeys(changes, delta), dict.fromkeys(counts, 1), dict.fromkeys(statistics, 1.0))

    return type("PlugIn", (base,), {"contribute": contribute, "update": lambda self, state, total: state, **methods})()


@pytest.mark.parametrize(
    ("name", "multiples"),
    [
        *((name, {"delta": 40}) for name in ("fedavg", "fedavgm", "fedadam", "fedprox", "moon", "fedper", "fedbn")),
        ("fednova", {"per_step": 40}),
        ("feddisco", {"delta": 0.3}),
        ("feddyn", {"delta": 1}),
        ("scaffold", {"delta": 1, "control": 1}),
        ("feddc", {"delta": 1, "control": 1}),
    ],
)
def test_every_built_in_algorithm_that_trains_declares_its_weights(name, multiples):
    weighing = weighing_of(f"training.algorithm={name}", RULE, BOUND)
    assert weighing.multiples(SENT) == {f"change/{key}/": times for key, times in multiples.items()} | {"buffer/": 1}
    assert weighing.is_declared


@pytest.mark.parametrize("parent", [FedAvg, FedAvgM])
def test_a_subclass_that_keeps_either_half_of_the_average_keeps_its_weight(parent):
    class Sending(parent):
        def contribute(self, state, memory, site):
            return replace(super().contribute(state, memory, site), statistics={"lr": site.lr})

    class Moving(parent):
        def update(self, state, total):
            return state

    assert [weighing_of(RULE, BOUND, BUFFERED, algorithm=kind()).weight(SENT) for kind in (Sending, Moving)] == [40, 40]


@pytest.mark.parametrize("counts", [(), ("stations",)])
def test_a_plug_in_that_counts_only_stations_weighs_them_alike(counts):
    weighing = weighing_of(RULE, BOUND, BUFFERED, algorithm=plug_in(("d", "e"), counts))
    assert (set(weighing.multiples(SENT).values()), weighing.is_declared) == ({1}, False)


@pytest.mark.parametrize("feature", [RULE, BOUND, BUFFERED])
@pytest.mark.parametrize(
    "algorithm",
    [plug_in(), plug_in(counts=("images",), base=FedAvg), plug_in(counts=("stations",), statistics=("share",))],
)
def test_a_feature_refuses_an_unclear_weight_and_names_what_to_declare(feature, algorithm):
    with pytest.raises(InputError, match=rf"^{feature.partition('=')[0]}.* change 'd' .*`weight\(self, sent\)`"):
        weighing_of(feature, algorithm=algorithm)


@pytest.mark.parametrize("settings", [(), (BOUND, "privacy.secure_aggregation=true")])
def test_an_unclear_weight_is_no_obstacle_where_nothing_divides_by_it(settings):
    assert weighing_of(*settings, algorithm=plug_in()).unclear == ("d",)


def test_one_number_declares_the_first_change_and_a_rule_needs_them_all():
    algorithm = plug_in(("d", "e"), weight=lambda self, sent: sent.counts["n"])
    assert weighing_of(BOUND, BUFFERED, algorithm=algorithm).weight(SENT) == 30
    with pytest.raises(InputError, match=r"change 'e' .* a dict with a number for each change"):
        weighing_of(RULE, algorithm=algorithm)


@pytest.mark.filterwarnings("ignore:Field name")
def test_a_setting_may_be_called_weight():
    class Weighted(FedAvg):
        weight: float = 0.5

    assert weighing_of(RULE, algorithm=Weighted()).weight(SENT) == 40


def test_a_mapping_declares_each_change():
    algorithm = plug_in(("d", "e"), weight=lambda self, sent: {"e": 1, "d": sent.counts["n"]})
    assert weighing_of(RULE, algorithm=algorithm).multiples(SENT) == {"change/d/": 30, "change/e/": 1, "buffer/": 1}
