"""Each algorithm on a model of one weight, against numbers worked out by hand."""

import math
from dataclasses import dataclass, field

import numpy as np
import pytest
import torch

from fedrs_common import algorithms
from fedrs_common.algorithms.base import Fit, Summand, effective_steps
from fedrs_common.errors import InputError
from fedrs_common.tensors import Tensors
from tests.support.processes import small_config


@dataclass
class Quadratic:
    """A station whose loss is curvature / 2 * (w - optimum)^2, trained by exact gradient steps."""

    optimum: float
    size: int = 1
    batches: int = 1
    curvature: float = 1.0
    lr: float = 0.5
    momentum: float = 0.0
    class_counts: np.ndarray = field(default_factory=lambda: np.array([1, 1]))
    surveyed: Summand = field(default_factory=Summand)
    extra_loss: object = None

    @property
    def steps(self):
        return effective_steps(self.batches, self.momentum)

    def fit(self, weights, prox=0.0, shift=None, extra_loss=None):
        self.extra_loss, start, shift = extra_loss, weights["w"].item(), shift["w"].item() if shift else 0.0
        w, velocity = start, 0.0
        for _ in range(self.batches):
            velocity = self.momentum * velocity + self.curvature * (w - self.optimum) + prox * (w - start) + shift
            w -= self.lr * velocity
        return Fit(Tensors(w=np.array([w - start])), self.steps)

    def embedder(self, weights):
        return lambda inputs: torch.tensor([[1.0, weights["w"].item()]])


def summed(summands):
    return Summand.from_arrays(sum((summand.to_arrays() for summand in summands), 0.0))


class Federation:
    def __init__(self, name, sites, weights=None, **settings):
        self.algorithm, self.sites = algorithms.create(name, settings), sites
        self.state = self.algorithm.start(weights or Tensors(w=np.zeros(1)), len(sites))
        self.memories = [{} for _ in sites]

    def round(self, cohort=None, lost=(), commit_on_sending=False):
        cohort = range(len(self.sites)) if cohort is None else cohort
        if (surveys := [self.algorithm.survey(self.sites[n]) for n in cohort])[0] is not None:
            for n in cohort:
                self.sites[n].surveyed = summed(surveys)
        sent = {n: self.algorithm.contribute(self.state, self.memories[n], self.sites[n]) for n in cohort}
        counted = [n for n in cohort if n not in lost]
        for n in cohort if commit_on_sending else counted:
            self.memories[n] = self.algorithm.remember(self.state, self.memories[n], sent[n])
        if counted:
            self.state = self.algorithm.update(self.state, summed(sent[n] for n in counted))
        return next(iter(self.state.weights.values())).ravel()[0]


def pair(batches=1):
    """From 0, one step of 0.5 changes these by 1 and 3. Their weighted mean is (1 + 3 * 3) / 4 = 2.5."""
    return [Quadratic(2, size=1, batches=batches), Quadratic(6, size=3, batches=batches)]


def test_fedavg_weighs_by_size():
    fed = Federation("fedavg", pair())
    assert fed.round() == 2.5
    assert fed.round() == 3.75  # The changes are -0.25 and 1.75.


def test_fedprox_pulls_back_from_the_second_step_on():
    # With mu = 1, the gradient after one step is (1 - 2) + (1 - 0) = 0, and likewise at 3. FedAvg would reach 3.75.
    assert Federation("fedprox", pair(batches=2), mu=1.0).round() == 2.5


def test_fedavgm_keeps_a_velocity():
    fed = Federation("fedavgm", pair(), beta=0.5)
    assert fed.round() == 1.25
    assert fed.round() == 1.25 + (0.5 * 1.25 + 0.5 * 1.875)


def test_fedadam_scales_the_step_by_its_second_moment():
    fed = Federation("fedadam", pair(), server_lr=1.0, beta1=0.2, beta2=0.64, tau=2.5)
    # m = 0.8 * 2.5 = 2, and v = 0.64 * 2.5^2 + 0.36 * 2.5^2, so the step is 2 / (2.5 + 2.5).
    assert fed.round() == pytest.approx(0.4)
    # The mean change is now 2.3: m = 0.4 + 1.84, and v = 4 + 0.36 * 5.29.
    assert fed.round() == pytest.approx(0.4 + 2.24 / (math.sqrt(5.9044) + 2.5))


def test_fednova_normalises_by_steps():
    sites = [Quadratic(2, size=1), Quadratic(6, size=3, batches=2, momentum=0.5)]
    # The second moves by 3 and 3, in what counts as 2.5 steps. The changes per step are 1 and 2.4, with weighted mean
    # 2.05. The weighted harmonic mean of the steps is 4 / (1 + 3 / 2.5).
    assert Federation("fednova", sites).round() == pytest.approx(4 / 2.2 * 2.05)


def test_scaffold_corrects_by_control_variates():
    fed = Federation("scaffold", [*pair(), Quadratic(0), Quadratic(0)])
    assert fed.round([0, 1]) == 2
    # The variates are the gradients at 0, and the federation's is their sum over all four stations.
    assert [memory["control"]["w"].item() for memory in fed.memories[:2]] == [-2, -6]
    assert fed.state.shared["control"]["w"].item() == -2
    # Station 1's gradient at 2 is -4, and its correction is -2 + 6, so it stays. Its variate becomes -4.
    assert fed.round([1]) == 2
    assert fed.state.shared["control"]["w"].item() == -1.5


def test_scaffold_moves_every_station_as_far_by_the_shared_variate():
    level = [Quadratic(0, batches=batches, curvature=0.0, momentum=0.9) for batches in (3, 70)]
    fed = Federation("scaffold", [Quadratic(6), *level])
    assert fed.round([0]) == 3
    # The shared variate is -6 / 3, and the others have no gradient of their own.
    moved = [fed.algorithm.contribute(fed.state, {}, site).changes["delta"]["w"].item() for site in level]
    assert moved == pytest.approx([0.5 * 2, 0.5 * 2])


def test_feddyn_adds_the_mean_drift():
    # Alpha is for 1,000 steps, so the pull on these stations of one step is 1.
    fed = Federation("feddyn", [*pair(), Quadratic(0), Quadratic(0)], alpha=0.001)
    assert fed.round([0, 1]) == 2 + 4 / 4
    # Station 0's gradient at 3 is 1, and its drift adds 1, so it changes by -1. The mean drift falls to 0.75.
    assert fed.round([0]) == 3 - 1 + 0.75


def test_feddyn_never_pulls_a_station_past_where_it_began():
    # The first step goes to 1. The second is pulled back by all of that, and follows its gradient for 0.5.
    assert Federation("feddyn", [Quadratic(2, batches=2)], alpha=1e30).round() == 0.5 + 0.5


def test_feddc_applies_both_corrections():
    fed = Federation("feddc", pair(), alpha=0.001)
    assert fed.round() == 2 + 2
    # Station 0 at 4: gradient 2, drift 1, correction -4 + 2. It changes by -0.5, and the mean drift falls to 1.75.
    assert fed.round([0]) == 4 - 0.5 + 1.75
    assert fed.memories[0]["control"]["w"].item() == -2 + (4 + 1)


def test_means_over_stations_are_diluted_when_stations_are_added():
    fed = Federation("feddc", pair(), alpha=0.001)
    fed.round()
    grown = fed.algorithm.grown(fed.state, 4)
    assert (grown.stations, grown.shared["control"]["w"], grown.private["drift"]["w"]) == (4, -2, 1)


def test_moon_contrasts_with_the_last_local_model():
    fed = Federation("moon", [Quadratic(2), Quadratic(-2)], mu=2.0, temperature=0.5)
    assert fed.round() == 0
    assert fed.sites[0].extra_loss is None
    fed.round()
    # Features (1, 0) have cosine 1 with the global model's (1, 0), and 1/sqrt(2) with the last local one's (1, 1).
    towards, away = math.exp(1 / 0.5), math.exp(math.sqrt(0.5) / 0.5)
    loss = fed.sites[0].extra_loss(None, torch.tensor([[1.0, 0.0]]))
    assert loss.item() == pytest.approx(-2 * math.log(towards / (towards + away)))


def test_feddisco_weighs_a_skewed_station_down():
    sites = pair()
    assert Federation("feddisco", sites).round() == pytest.approx((0.35 * 1 + 0.85 * 3) / 1.2)
    sites[1].class_counts = np.array([3, 0])  # It now has all of the discrepancy: 0.75 - 0.5 + 0.1.
    assert Federation("feddisco", sites).round() == pytest.approx((0.35 * 1 + 0.35 * 3) / 0.7)
    assert Federation("feddisco", sites, b=-1.0).round() == 0


@dataclass
class Featured:
    rows: np.ndarray
    labels: np.ndarray
    classes: int

    @property
    def class_counts(self):
        return np.bincount(self.labels, minlength=self.classes)

    def regression(self):
        return ((rows, np.eye(len(self.class_counts))[labels]) for rows, labels in self.features())

    def features(self):
        yield self.rows, self.labels


def fed3r(rows, labels, parts, **settings):
    classes = labels.max() + 1
    sites = [Featured(rows[part], labels[part], classes) for part in parts]
    head = Tensors({"head.weight": np.zeros((classes, rows.shape[1])), "head.bias": np.zeros(classes)})
    return Federation("fed3r", sites, head, **settings)


def solved(rows, labels, parts, **settings):
    fed = fed3r(rows, labels, parts, **settings)
    fed.round(None)
    return fed.state.weights["head.weight"], fed.state.weights["head.bias"]


def test_fed3r_solves_the_ridge_regression():
    # The feature has mean 3, deviation 2 and covariance -1 and 1 with the labels. Standardised, that is -0.5 and
    # 0.5, which a ridge of 1 halves: the scores are 0.5 -/+ (z - 3) / 8. The constant feature gets no weight.
    rows, labels = np.array([[1.0, 7.0], [1, 7], [5, 7], [5, 7]]), np.array([0, 0, 1, 1])
    weight, bias = solved(rows, labels, [[0, 1], [2, 3]], ridge=1.0)
    scale = bias.sum()
    assert weight / scale == pytest.approx(np.array([[-1 / 8, 0], [1 / 8, 0]]))
    assert bias / scale == pytest.approx([7 / 8, 1 / 8])


def test_fed3r_divides_each_class_by_its_share_to_the_power_of_balance():
    # The shares are 0.8, 0 and 0.2, so the last class counts twice as much as the first. The empty one stays zero.
    rows, labels = np.array([[0.0], [1], [2], [3], [4]]), np.array([0, 0, 0, 0, 2])
    even, weighed = (np.column_stack(solved(rows, labels, [np.arange(5)], ridge=1.0, balance=b)) for b in (0.0, 0.5))
    assert weighed == pytest.approx(even * np.array([[5 / 6], [0], [5 / 3]]), rel=1e-5)


def test_fed3r_finds_rare_classes_with_balance():
    rng = np.random.default_rng(0)
    centres, labels = rng.normal(size=(4, 60)) * 0.4, np.repeat([0, 1, 2, 3, 0, 1, 2, 3], [150, 40, 12, 6, *[200] * 4])
    rows = centres[labels] + rng.normal(size=(len(labels), 60))

    def balanced_accuracy(balance):
        weight, bias = solved(rows, labels, [np.arange(208)], balance=balance)
        return np.mean((rows[208:] @ weight.T + bias).argmax(axis=1) == labels[208:])

    assert balanced_accuracy(0.5) > balanced_accuracy(0.0) + 0.05


def test_fed3r_tunes_itself_and_ignores_partition_and_order():
    rng = np.random.default_rng(0)
    centres, labels = rng.normal(size=(4, 90)) * 0.35, np.arange(1100) % 4
    rows = centres[labels] + rng.normal(size=(1100, 90)) + 50

    def accuracy(head):
        return np.mean((rows[100:] @ head[0].T + head[1]).argmax(axis=1) == labels[100:])

    tuned = solved(rows, labels, [np.arange(100)])
    assert accuracy(tuned) > accuracy(solved(rows, labels, [np.arange(100)], ridge=1e-4)) + 0.2
    by_class = solved(rows, labels, [np.arange(label, 100, 4) for label in (3, 0, 2, 1)])
    np.testing.assert_allclose(by_class[0], tuned[0], rtol=1e-4, atol=1e-6)


def with_open_water(seed=0):
    """Correlated features of ten classes, of which the last holds near copies of one scene."""
    rng, labels = np.random.default_rng(seed), np.arange(2000) % 10
    spread = np.where(labels == 9, 0.01, 1.0)[:, None]
    factors = rng.normal(size=(10, 15))[labels] + spread * rng.normal(size=(2000, 15))
    return factors @ rng.normal(size=(15, 100)) + 2 * spread * rng.normal(size=(2000, 100)), labels


@pytest.mark.parametrize(("images", "copies", "loss"), [(60, 1, 0.03), (80, 1, 0.02), (100, 1, 0.02), (100, 2, 0.08)])
def test_fed3r_tunes_itself_well_on_near_and_exact_copies(images, copies, loss):
    # Plain generalised cross-validation loses from 30 to 55 points here.
    def accuracy(seed, **settings):
        rows, labels = with_open_water(seed)
        weight, bias = solved(rows, labels, [np.arange(images)] * copies, **settings)
        return np.mean((rows[images:] @ weight.T + bias).argmax(axis=1) == labels[images:])

    best = max(np.mean([accuracy(seed, ridge=ridge) for seed in range(3)]) for ridge in (0.01, 0.1, 1.0, 10.0))
    assert np.mean([accuracy(seed) for seed in range(3)]) > best - loss


def test_fed3r_takes_a_weak_ridge_when_images_are_many():
    # Only the small difference between the two features tells the class, and a ridge of 1 would smother it.
    rng, labels = np.random.default_rng(0), np.arange(2000) % 2
    rows = rng.normal(size=(2000, 1)) + np.outer(labels, [0.1, 0])
    weight, bias = solved(rows, labels, [np.arange(2000)])
    assert ((rows @ weight.T + bias).argmax(axis=1) == labels).all()


def test_fed3r_keeps_a_weak_ridge_that_is_far_from_interpolating():
    rng, labels = np.random.default_rng(0), np.arange(500) % 2
    rows = rng.normal(size=(500, 1)) + 0.3 * rng.normal(size=(500, 50)) + np.outer(labels, rng.normal(size=50)) / 3
    fed = fed3r(rows, labels, [np.arange(500)])
    fed.round()
    assert fed.algorithm.describe(fed.state)["ridge"] < 0.5 * 50 / 500


@pytest.mark.parametrize("labels", [[1], [0, 1], [1, 1, 1]])
def test_fed3r_fits_the_fewest_images(labels):
    rows, labels = np.random.default_rng(0).normal(size=(len(labels), 300)), np.array(labels)
    weight, bias = solved(rows, labels, [np.arange(len(labels))])
    assert ((rows @ weight.T + bias).argmax(axis=1) == labels).all()


@pytest.mark.parametrize("settings", [{}, {"ridge": 2.0}])
def test_fed3r_describes_the_ridge_that_gives_its_head(settings):
    rows, labels = with_open_water()
    parts = [np.arange(60), np.arange(60, 100)]
    fed = fed3r(rows, labels, parts, **settings)
    fed.round([0, 1])
    figures = fed.algorithm.describe(fed.state)
    assert repr(figures["train_images"]) == "100"
    weight, _ = solved(rows, labels, parts, ridge=figures["ridge"])
    np.testing.assert_array_equal(weight, fed.state.weights["head.weight"])


def distance_from_the_optimum(name, commit_on_sending=False, **settings):
    rng = np.random.default_rng(0)
    sites = [Quadratic(n, curvature=0.2 + 0.3 * n, batches=10, lr=0.05) for n in range(10)]
    fed = Federation(name, sites, **settings)
    for _ in range(400):
        reached = fed.round(lost=np.flatnonzero(rng.random(10) < 0.2), commit_on_sending=commit_on_sending)
    return abs(reached - np.average(range(10), weights=[site.curvature for site in sites]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"), [("scaffold", {}), ("feddyn", {"alpha": 0.003}), ("feddc", {"alpha": 0.001})]
)
def test_corrected_methods_reach_the_optimum_with_a_fifth_of_the_updates_lost(name, settings):
    assert distance_from_the_optimum(name, **settings) < 1e-6
    assert distance_from_the_optimum(name, commit_on_sending=True, **settings) > 0.01
    assert distance_from_the_optimum("fedavg") > 0.1


def unlike_stations(optima, curvatures):
    """Return eleven small stations and a large one, which train as in FedRS-Bench: with momentum, at a low rate."""
    return [
        Quadratic(optimum, size, 3 * math.ceil(size / 32), curvature, lr=0.005, momentum=0.9)
        for optimum, curvature, size in zip(optima, curvatures, [*range(20, 130, 10), 735], strict=True)
    ]


def in_cohorts_of_three(name, sites, rounds):
    rng, fed = np.random.default_rng(0), Federation(name, sites)
    return np.array([fed.round(rng.choice(len(sites), 3, replace=False)) for _ in range(rounds)])


@pytest.mark.parametrize("name", ["scaffold", "feddyn", "feddc"])
@pytest.mark.parametrize("curvatures", [[0.1] * 12, [3.0] * 11 + [0.01]], ids=["shallow", "another sensor"])
def test_corrected_methods_settle_on_the_optimum_with_momentum_and_unlike_stations(name, curvatures):
    sites = unlike_stations(range(12), curvatures)
    optimum = np.average(range(12), weights=[site.steps * site.curvature for site in sites])
    assert in_cohorts_of_three(name, sites, 1000)[-20:] == pytest.approx(optimum, abs=1e-3)


@pytest.mark.parametrize(("name", "limit"), [("scaffold", 10), ("feddyn", 10), ("feddc", 10), ("fednova", None)])
def test_corrected_gradients_are_clipped_with_no_key_set(name, limit):
    assert small_config("sample", f"training.algorithm={name}").training.max_grad_norm == limit


def test_fednova_goes_no_further_than_its_stations_when_a_large_one_takes_part():
    sites = unlike_stations([1] * 12, [3.0] * 11 + [0.1])
    own = [sites[n].fit(Tensors(w=np.zeros(1))).delta["w"].item() for n in (4, 8, 11)]
    assert min(own) < Federation("fednova", sites).round([4, 8, 11]) < max(own)


@pytest.mark.parametrize("name", ["scaffold", "feddc"])
def test_a_large_station_is_not_flung_along_the_others_old_gradients(name):
    # The large station's images say nothing of this weight, so nothing holds it back.
    reached = in_cohorts_of_three(name, unlike_stations([1] * 12, [6.0] * 11 + [0.0]), 100)
    assert abs(reached - 1).max() < 1


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        *(
            ([f"training.algorithm={n}", "training.optimizer=adamw"], "counts SGD")
            for n in ("scaffold", "feddc", "fednova")
        ),
        (["training.algorithm=fed3r"], "frozen backbone"),
        (["training.algorithm=fed3r", "model.name=mae", "model.head=mlp"], "linear head"),
        (["training.algorithm=moon", "model.frozen=true"], "shapes features"),
        (["training.algorithm=fedprox", "algorithm.mu=-1"], "algorithm.mu cannot be -1"),
    ],
)
def test_an_algorithm_refuses_what_it_cannot_honour(assignments, message):
    with pytest.raises(InputError, match=message):
        small_config("sample", *assignments)
