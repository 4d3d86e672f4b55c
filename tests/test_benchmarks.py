"""No test runs a whole benchmark, so these notice when the code moves on from under one."""

import importlib
import pkgutil

import numpy as np
import pytest

import benchmarks
from benchmarks import closed_form


@pytest.mark.parametrize("name", [module.name for module in pkgutil.iter_modules(benchmarks.__path__)])
def test_a_benchmark_can_be_imported(name):
    assert importlib.import_module(f"benchmarks.{name}").__doc__


@pytest.mark.parametrize("masked", [False, True])
def test_fed3r_learns_from_the_stand_in_for_a_station(masked):
    rng, labels = np.random.default_rng(0), np.arange(420) % closed_form.CLASSES
    rows = np.eye(32)[labels] + rng.normal(0, 0.05, (len(labels), 32))
    images = closed_form.Images(rows, labels, stations=rng.integers(3, size=len(labels)))
    _, accuracy, *_ = closed_form.rounding(images, seed=0, rounded=True, masked=masked)
    assert accuracy == 100
