"""What an algorithm multiplies its changes by is found without being told."""

import math

import numpy as np
import pytest

from fedrs_common.algorithms.base import Algorithm, Summand
from fedrs_common.config import parse
from fedrs_common.config.layers import combined
from fedrs_common.models.blueprint import Blueprint
from fedrs_common.protocol.layouts import Layouts
from fedrs_common.protocol.plan import Plan
from fedrs_common.protocol.weighing import Weighing
from fedrs_common.tensors import Tensors

SENT = {"count/images": 40, "count/stations": 1, "count/n": 30, "statistic/weight": 0.3, "statistic/root": 7.0}


def weighing_of(name="fedavg", algorithm=None, task="classify"):
    config = parse(combined(assignments=["data.classes=['a', 'b']", f"training.algorithm={name}", f"data.task={task}"]))
    plan = Plan(run_id="0", config=config, blueprint=Blueprint(name="cnn", classes=("a", "b"), image_size=16), width=1)
    algorithm = algorithm or config.make_algorithm()
    return Weighing.of(config, algorithm, Layouts.of(plan, algorithm, Tensors(w=np.zeros(3, np.float32)), Tensors()))


def plug_in(contribution):
    class PlugIn(Algorithm):
        def contribute(self, state, memory, site):
            return contribution(state.weights, site.fit(state.weights).delta, site.size)

        def update(self, state, total):
            return state

    return weighing_of(algorithm=PlugIn())


@pytest.mark.parametrize(
    ("name", "multiples"),
    [
        ("fedavg", {"change/delta/": 40}),
        ("moon", {"change/delta/": 40}),
        ("fednova", {"change/per_step/": 40}),
        ("feddisco", {"change/delta/": 0.3}),
        ("scaffold", {"change/delta/": 1, "change/control/": 1}),
        ("feddyn", {"change/delta/": 1}),
    ],
)
def test_the_multiples_of_the_built_in_algorithms(name, multiples):
    weighing = weighing_of(name)
    assert weighing.multiples(SENT) == multiples | {"buffer/": 1}
    assert weighing.sends_local_change


def test_a_count_of_images_is_found_under_any_name():
    weighing = plug_in(lambda weights, delta, size: Summand({"d": delta * size}, {"images": 1, "n": size}))
    assert (weighing.weight(SENT), weighing.per_image) == (30, ("count/n",))


def test_a_count_called_images_is_not_taken_for_a_weight():
    weighing = plug_in(lambda weights, delta, size: Summand({"d": delta}, {"images": size}))
    assert (weighing.weight(SENT), weighing.sends_local_change) == (1, True)


@pytest.mark.parametrize(("task", "per_image"), [("classify", ("count/n",)), ("multilabel", ())])
def test_a_count_of_labels_is_one_of_images_only_where_each_has_one(task, per_image):
    class ByLabels(Algorithm):
        def contribute(self, state, memory, site):
            labels = int(site.class_counts.sum())
            return Summand({"d": site.fit(state.weights).delta * labels}, {"n": labels})

        def update(self, state, total):
            return state

    weighing = weighing_of(algorithm=ByLabels(), task=task)
    assert (weighing.weight(SENT), weighing.per_image) == (30, per_image)


def test_a_weight_may_be_a_statistic():
    weighing = plug_in(lambda _, delta, size: Summand({"d": delta * size**0.5}, statistics={"root": math.sqrt(size)}))
    assert (weighing.weight(SENT), weighing.sends_local_change) == (7, True)


@pytest.mark.parametrize(
    "change", [lambda weights, delta, size: (weights + delta) * size, lambda weights, delta, size: delta * size**0.5]
)
def test_a_change_that_is_no_known_multiple_of_the_local_one_is_told_apart(change):
    assert not plug_in(lambda *site: Summand({"d": change(*site)}, {"n": site[-1]})).sends_local_change


def test_a_plug_in_that_fails_on_a_large_blank_site_still_runs(caplog):
    weighing = plug_in(lambda weights, delta, size: Summand({"d": delta * [1.0][size - 1]}, {"n": size}))
    assert (weighing.weight(SENT), weighing.per_image, weighing.sends_local_change) == (1, (), False)
    assert "fails on trial" in caplog.text
