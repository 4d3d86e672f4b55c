"""From batches with noise to a head."""

import numpy as np
import pytest

from fedrs_common.solve import noisy
from fedrs_common.solve.noisy import NoisyStatistics, screening, shared, sums
from fedrs_common.tensors import summed
from fedrs_common.wire import chunks

WIDTH = 48


class World:
    """Classes whose samples vary most along a few directions that mean nothing, so the scatter is worth having."""

    def __init__(self, classes=4, width=WIDTH, nuisance=4.0, seed=0):
        self.rng, self.classes, self.width = np.random.default_rng(seed), classes, width
        self._means = 3 + self.rng.normal(0, 0.45, (classes, width))
        self._nuisance = nuisance * (self._means[1:3] - self._means[0])

    def draw(self, labels):
        labels = np.asarray(labels)
        shifts = self.rng.normal(size=(len(labels), 2)) @ (self._nuisance + self._means[:2] - 3) / 4
        return self._means[labels] + shifts + self.rng.normal(0, 0.5, (len(labels), self.width))

    def noise(self, deviation):
        return lambda values, share: (
            np.rint(self.rng.normal(values, deviation / share**0.5) / sums.STEP) * sums.STEP,
            deviation / share**0.5,
        )

    def samples(self, labels, said=None):
        targets = np.eye(self.classes)[labels if said is None else said]
        return [(row[None], target[None]) for row, target in zip(self.draw(labels), targets, strict=True)].__iter__

    def bearings(self, samples):
        return sums.Bearings.of(sums.survey(samples, self.width, 3 * self.width**0.5, self.noise(2.8)))

    def statistics(self, labels, said=None, share=0.3):
        samples = self.samples(labels, said)
        batch = sums.batch(samples, self.classes, self.bearings(samples), share, self.noise(0.66), about_means=True)
        return NoisyStatistics.unpacked(NoisyStatistics.of_batch(batch).packed())

    def accuracy(self, statistics, classes=None):
        head = noisy.solve(statistics, (self.classes,), ridge=None, balance=0.35)
        labels = np.arange(2000) % (classes or self.classes)
        return ((self.draw(labels) @ head.weight.T + head.bias).argmax(axis=1) == labels).mean()


def even(count, classes=4):
    return np.arange(count) % classes


def test_the_scatter_is_used_where_it_stands_out_and_means_alone_still_give_a_head():
    world = World()
    by_means = world.accuracy(world.statistics(even(3000), share=0))
    assert 0.5 < by_means < world.accuracy(world.statistics(even(3000))) - 0.04


def test_classes_that_the_noise_drowns_never_take_the_samples_of_the_others():
    for seed in range(20):
        world = World(classes=12, width=256, nuisance=0, seed=seed)
        statistics = world.statistics(even(420, 2), said=np.append(even(400, 2), 2 + even(20, 10)), share=0)
        head, labels = noisy.solve(statistics, (12,), ridge=None, balance=0), even(200, 2)
        assert ((world.draw(labels) @ head.weight.T + head.bias).argmax(axis=1) < 2).mean() > 0.9


def test_a_scatter_that_is_all_noise_does_no_harm():
    world = World(nuisance=0)
    found = world.statistics(even(400), share=0)
    junk = {"scatter": world.rng.normal(0, 1e4, found.scatter.shape), "scatter_variance": 1e8, "scatter_weight": 400}
    assert world.accuracy(found.from_arrays({**found.to_arrays(), **junk})) > world.accuracy(found) - 0.03 > 0.9


def test_many_tiny_batches_do_not_drown_a_large_one():
    world = World(nuisance=0)
    large = world.statistics(even(200))
    assert world.accuracy(sum((world.statistics(even(2)) for _ in range(30)), large)) > world.accuracy(large) - 0.05


@pytest.mark.parametrize("seed", range(5))
def test_a_class_that_nobody_has_is_hardly_ever_said(seed):
    world = World(nuisance=0, seed=seed)
    assert world.accuracy(world.statistics(even(600, 3)) + world.statistics(even(600, 3)), classes=3) > 0.97


def test_the_variance_that_travels_is_that_of_the_noise_in_the_sums():
    world = World()
    samples = world.samples(even(4000))
    bearings = world.bearings(samples)
    exact, batch = (sums.batch(samples, 4, bearings, 0.3, world.noise(size), about_means=False) for size in (0, 9))
    true = NoisyStatistics.of_batch({**exact, "variances": batch["variances"]})
    for found in (NoisyStatistics.of_batch(batch), NoisyStatistics.unpacked(NoisyStatistics.of_batch(batch).packed())):
        scatter = found.scatter - true.scatter * found.scatter_weight / true.scatter_weight
        assert np.var(scatter) == pytest.approx(float(found.scatter_variance), rel=0.2)
        assert np.var(found.means - true.means) == pytest.approx(found.mean_variances.mean(), rel=0.35)


def test_batches_with_shared_noise_add_up_to_the_batch_of_all_their_samples():
    world = World()
    parts = [list(world.samples(even(50))()) for _ in range(3)]
    bearings = world.bearings(parts[0].__iter__)

    def batch(samples):
        return sums.batch(samples.__iter__, 4, bearings, 0.3, world.noise(0), about_means=False)

    total, whole = shared.unpacked(summed(shared.packed(batch(part)) for part in parts)), batch(sum(parts, []))  # noqa: RUF017
    assert (whole["scatter"] < 0).any()
    for name, array in whole.items():
        np.testing.assert_allclose(total[name], array, atol=1e-4)


@pytest.mark.parametrize("samples", [100, 100_000])
def test_statistics_of_768_features_and_21_classes_travel_in_under_150_kb(samples):
    rng, width = np.random.default_rng(0), 768
    signal = rng.normal(size=(width, 30))
    scatter = samples * (signal @ signal.T)[np.triu_indices(width)] / (30 * width)
    batch = {
        "by_class": rng.normal(samples / 21 * np.append(rng.normal(size=width) / 30, 0.25), 0.8, (21, width + 1)),
        "scatter": rng.normal(scatter, 1.2),
        "centre": rng.normal(size=width),
        "bounds": np.array([40.0, 900.0]),
        "variances": np.array([0.64, 1.44]),
    }
    assert chunks.sent_size(chunks.encode(NoisyStatistics.of_batch(batch).packed(), compress=True)) < 150_000


@pytest.mark.parametrize("fault", ["swapped", "shuffled", None])
def test_screening_finds_wrong_labels_through_the_noise_and_keeps_sound_stations(fault):
    world, labels = World(), even(400)
    said = {"swapped": (labels + 1) % 4, "shuffled": world.rng.permutation(labels), None: labels}[fault]
    stations = [world.statistics(labels, said), *map(world.statistics, (labels, even(300, 2), even(8), labels))]
    assert list(screening.faulty(dict(enumerate(map(screening.sketch, stations))), None, 0)) == [0] * bool(fault)
