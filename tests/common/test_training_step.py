"""What an algorithm can change of a station's training, on models small enough to work out by hand."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from fedrs_common import algorithms
from fedrs_common.algorithms.base import State, Summand
from fedrs_common.config import parse
from fedrs_common.config.sections import Training
from fedrs_common.errors import InputError
from fedrs_common.models import network
from fedrs_common.models.blueprint import Blueprint
from fedrs_common.tensors import summed
from fedrs_common.training import personal
from fedrs_common.training.learner import Learner
from fedrs_common.training.site import LocalSite
from tests.support.examples import examples_of

# An image is one pixel, which reaches the backbone as the number that it holds.
PIXEL = Blueprint(name="cnn", classes=("a", "b"), image_size=1, mean=(0.0,), std=(1.0,), pixel_max=1)


def model_with(*layers):
    """features = layers(1 * x), and logits = (features, -features)."""
    model = network.Network(nn.Sequential(nn.Flatten(), nn.Linear(1, 1, bias=False), *layers), nn.Linear(1, 2, False))
    model.backbone[1].weight.data[:] = 1
    model.head.weight.data[:] = torch.tensor([[1.0], [-1.0]])
    return model


def site_of(folder, model, pixels, labels, own=frozenset(), round=1, **settings):
    data = examples_of(folder / "rows", np.array(pixels, np.uint8).reshape(-1, 1, 1, 1), labels)
    training = Training(**{"epochs": 1, "lr": 0.5, "momentum": 0.0, **settings})
    weights, buffers = network.split_state(model, personal=own)
    learner = Learner(model, PIXEL, training, torch.device("cpu"))
    return weights, LocalSite(learner, data, len(data), 0, buffers, Summand(), lambda: None, round, own)


def flat(tensors):
    return {name.removeprefix("backbone."): array.ravel().tolist() for name, array in tensors.items()}


def raise_own_logit(logits, labels):
    return -logits.gather(1, labels[:, None]).mean()


def test_a_loss_replaces_the_tasks_which_is_still_the_one_recorded(tmp_path):
    weights, site = site_of(tmp_path, model_with(), [2], [0])
    # The loss is -(head * w * 2), so both gradients are -2, and the other class has none.
    assert flat(site.fit(weights, loss=raise_own_logit).delta) == {"1.weight": [1], "head.weight": [1, 0]}
    assert site.loss == pytest.approx(math.log(1 + math.exp(-4)), rel=1e-4)


def test_a_fits_own_rate_moves_the_weights_and_scales_its_steps(tmp_path):
    weights, site = site_of(tmp_path, model_with(), [2], [0])
    delta, steps = site.fit(weights, loss=raise_own_logit, lr=0.125)
    assert (flat(delta)["1.weight"], steps) == ([0.25], 0.25)
    assert flat(-delta / (site.lr * steps))["1.weight"] == [-2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"loss": lambda logits, labels: logits}, r"shape \[1, 2\], and must be one number"),
        ({"loss": lambda logits, labels: logits.sum().item()}, "has no gradient"),
        ({"extra_loss": lambda inputs, features: features.expand(1, 3)}, r"extra loss has the shape \[1, 3\]"),
        ({"lr": 0}, "learning rate of 0"),
        ({"lr": math.nan}, "learning rate of nan"),
    ],
)
def test_a_loss_or_a_rate_that_cannot_train_is_named(tmp_path, arguments, message):
    weights, site = site_of(tmp_path, model_with(), [2], [0])
    with pytest.raises(InputError, match=message):
        site.fit(weights, **arguments)


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({}, [8, 8, 8, 8]),
        ({"lr_schedule": "cosine", "rounds": 3}, [8, 6, 2, 2]),
        ({"lr_schedule": "cosine", "lr_rounds": 2}, [8, 4, 4, 4]),
        ({"lr_schedule": "step", "rounds": 4}, [8, 8, 0.8, 0.8]),
        ({"lr_schedule": "step", "lr_rounds": 1, "lr_decay": 0.5}, [8, 4, 2, 1]),
        ({"lr_schedule": "step", "lr_rounds": 1, "lr_decay": 1e-4}, [8, 8e-4, 8e-6, 8e-6]),
    ],
)
def test_the_rates_of_a_schedule(settings, rates):
    assert [Training(lr=8.0, **settings).lr_in(round) for round in (1, 2, 3, 4)] == pytest.approx(rates)


@pytest.mark.parametrize("name", ["scaffold", "feddc"])
def test_a_control_variate_is_the_gradient_whatever_the_rounds_rate(tmp_path, name):
    weights, site = site_of(tmp_path, model_with(), [1], [1], round=3, lr_schedule="step", lr_rounds=1, lr_decay=0.5)
    algorithm = algorithms.create(name, {})
    changes = algorithm.contribute(algorithm.start(weights, 1), {}, site).changes
    gradient = 2 / (1 + math.exp(-2))  # Of log(1 + exp(2 w)), at 1.
    assert flat(changes["delta"])["1.weight"] == pytest.approx([-0.125 * gradient])
    assert flat(changes["control"])["1.weight"] == pytest.approx([gradient], rel=1e-5)


@pytest.mark.parametrize(("images", "batches"), [(1, 1), (5, 1), (6, 2), (12, 3)])
def test_a_constant_gradient_moves_the_weights_by_the_steps_that_a_site_announces(tmp_path, images, batches):
    weights, site = site_of(tmp_path, model_with(), [0] * images, [0] * images, epochs=2, batch_size=4, momentum=0.5)
    # A black image has no gradient, so the shift is all of it. The velocity is 1, then 1.5, then 1.75.
    delta, steps = site.fit(weights, shift=weights.zeros() + 1)
    assert site.steps == steps == sum(2 - 0.5**step for step in range(2 * batches))
    assert flat(delta)["1.weight"] == [-0.5 * steps]


def one_round(tmp_path, name, layers, stations):
    """Return the next shared weights, and what each station keeps."""
    config = parse({"data": {"classes": ["a", "b"]}, "training": {"algorithm": name}})
    algorithm, sent, kept = config.make_algorithm(), [], []
    for station, images in enumerate(stations):
        model = model_with(*layers())
        weights, site = site_of(tmp_path / str(station), model, *images, personal.names(config, model, ()))
        sent.append(algorithm.contribute(State(weights, 2), {}, site).to_arrays())
        kept.append(flat({name: site.buffers[name] for name in site.personal}))
    return flat(algorithm.update(State(weights, 2), Summand.from_arrays(summed(sent))).weights), kept


def test_fedper_averages_the_backbone_and_each_station_steps_its_own_head(tmp_path):
    shared, kept = one_round(tmp_path, "fedper", list, [([1], [0]), ([1, 1, 1], [1, 1, 1])])
    # The logits are (1, -1), so class a has the probability p. Its logit's gradient is p - 1 and then p.
    p = 1 / (1 + math.exp(-2))
    assert shared == {"1.weight": pytest.approx([1 - 0.5 * (1 * 2 * (p - 1) + 3 * 2 * p) / 4])}
    assert kept[0] == {"head.weight": pytest.approx([1 + 0.5 * (1 - p), -1 - 0.5 * (1 - p)])}
    assert kept[1] == {"head.weight": pytest.approx([1 - 0.5 * p, -1 + 0.5 * p])}


def test_fedbn_averages_all_but_batch_norm_which_follows_each_stations_sensor(tmp_path):
    dim, bright = ([0, 2], [1, 0]), ([100, 120], [0, 1])
    shared, kept = one_round(tmp_path, "fedbn", lambda: [nn.BatchNorm1d(1)], [dim, bright])
    # Both normalise to -1 and 1. The dim station's labels agree with the head, and the bright one's are reversed.
    p = 1 / (1 + math.exp(-2))
    step = 0.5 * ((1 - p) - p) / 2
    assert shared == {
        "1.weight": pytest.approx([1], abs=1e-4),
        "head.weight": pytest.approx([1 + step, -1 - step], 1e-4),
    }
    for own, scale, mean, variance in zip(kept, (1 + (1 - p), 1 - p), (1, 110), (2, 200), strict=True):
        assert own == {
            "2.weight": pytest.approx([scale], abs=1e-4),
            "2.bias": pytest.approx([0], abs=1e-6),
            "2.running_mean": pytest.approx([0.1 * mean]),
            "2.running_var": pytest.approx([0.9 + 0.1 * variance]),
            "2.num_batches_tracked": [1],
        }


def test_corrections_leave_personal_weights_alone(tmp_path):
    weights, site = site_of(tmp_path, model_with(), [2], [0], frozenset({"head.weight"}))
    fit = site.fit(weights, loss=raise_own_logit, prox=3.0, shift=weights.zeros() + 4)
    assert flat(fit.delta) == {"1.weight": [-1]}
    assert flat(site.buffers) == {"head.weight": [2, -1]}
