import re

import pytest

from fedrs.simulation import simulator
from fedrs_common.errors import InputError
from fedrs_server.run.failures import DivergedError
from tests.support.processes import small_config

TINY = ("data.image_size=16", "data.limit_per_class=5", "training.rounds=1")
PRIVATE = "training.algorithm=feddp data.test_path={scenes} stations.per_round=2"


def configured(scenes, settings):
    return small_config(scenes, *TINY, *(setting.format(scenes=scenes) for setting in settings.split()))


@pytest.mark.parametrize(
    ("settings", "limit", "beyond"),
    [
        ("stations.partition=dirichlet stations.alpha", "5.9e307", "1e308"),
        ("training.algorithm=fedprox algorithm.mu", "3.4e38", "3.5e38"),
        ("training.algorithm=feddyn algorithm.alpha", "3.4e38", "3.5e38"),
        ("training.algorithm=feddc algorithm.alpha", "3.4e38", "1e308"),
        ("training.algorithm=fedadam algorithm.tau", "1.8e19", "1e308"),
        (f"{PRIVATE} privacy.clip=1e-150 privacy.noise_multiplier", "1e150", "1e308"),
        ("data.scale", "3.4e38", "[-3e38,3e38]"),
        pytest.param("seed", "9" * 4300, "0x" + "f" * 4000, id="seed"),
    ],
)
def test_a_value_at_its_limit_runs_and_one_beyond_is_refused(scenes, tmp_path, settings, limit, beyond):
    key = re.escape(settings.split()[-1])
    with pytest.raises(InputError, match=rf"{key}.* (at most|more than) \d"):
        configured(scenes, f"{settings}={beyond}")
    try:
        outcome = simulator.run(configured(scenes, f"{settings}={limit}"), tmp_path)["outcome"]
    except DivergedError:
        outcome = "diverged"
    assert outcome == "finished" or settings.endswith(("algorithm.mu", "algorithm.alpha"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("training.epochs=1000000001", "training.epochs: it may be at most 1e+09"),
        pytest.param(f"{PRIVATE} privacy.epsilon=8 training.rounds={'9' * 400}", "Lower training.rounds", id="rounds"),
        pytest.param(f"data.bands=[0x{'f' * 4000}]", "data.bands has more than 4300 digits", id="list"),
        pytest.param(f"training.algorithm=moon algorithm.mu=0x{'f' * 4000}", "algorithm.mu has more", id="setting"),
    ],
)
def test_an_integer_without_end_is_refused(scenes, settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        configured(scenes, settings)


def test_huge_values_that_mean_no_limit_still_work(scenes, tmp_path):
    floats = ("stations.deadline_s", "stations.grace_s", "stations.alpha", "training.max_update_norm")
    integers = ("training.batch_size", "training.evaluate_every", "compression.history", "data.limit_per_class")
    settings = [*(f"{key}=1e308" for key in floats), *(f"{key}={10**400}" for key in integers)]
    assert simulator.run(configured(scenes, " ".join(settings)), tmp_path)["outcome"] == "finished"
