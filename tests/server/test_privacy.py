import math

import numpy as np
import pytest

from fedrs.simulation import simulator
from fedrs_common import tensor_file
from fedrs_common.errors import FedrsError, InputError
from fedrs_common.facts import Facts
from fedrs_common.models import network
from fedrs_common.privacy import noise
from fedrs_common.tensors import norm, sha256
from fedrs_common.training import initial_model, model_file
from fedrs_server.run.accountant import Accountant, epsilon_after
from fedrs_server.store.run_folder import RunFolder
from tests.support.processes import small_config


def independent_epsilon(steps, rate, sigma, delta):
    """Integrate the Rényi divergence of the sampled Gaussian numerically, and convert as Balle et al. (2020) do."""
    x, dx = np.linspace(-30 * sigma, 30 * sigma + 70, 40_001, retstep=True)
    log_density = -(x**2) / (2 * sigma**2) - math.log(sigma * math.sqrt(2 * math.pi))
    log_ratio = np.logaddexp(math.log(1 - rate) if rate < 1 else -np.inf, math.log(rate) + (2 * x - 1) / (2 * sigma**2))

    def at(order):
        divergence = (np.logaddexp.reduce(log_density + order * log_ratio) + math.log(dx)) / (order - 1)
        return steps * divergence + math.log(1 - 1 / order) - math.log(delta * order) / (order - 1)

    return min(map(at, np.geomspace(1.1, 64, 120)))


@pytest.fixture
def private(scenes):
    settings = ("training.algorithm=feddp", f"data.test_path={scenes}", "stations.count=6", "stations.per_round=3")
    return lambda *more: small_config(scenes, *settings, *more)


@pytest.mark.parametrize(("steps", "rate", "sigma"), [(60, 10 / 135, 1.0), (500, 10 / 135, 2.5), (10, 1.0, 4.0)])
def test_epsilon_matches_an_independent_calculation(steps, rate, sigma):
    assert epsilon_after(steps, rate, sigma, 1e-5) == pytest.approx(
        independent_epsilon(steps, rate, sigma, 1e-5), rel=0.005
    )


def test_cohorts_are_secret_poisson_draws_at_the_accounted_rate(private, tmp_path):
    first, second = (Accountant(private(), Facts(tmp_path / name)).draw(range(20_000)) for name in "ab")
    assert len(first) == pytest.approx(10_000, abs=500)
    assert len(set(first) & set(second)) == pytest.approx(5000, abs=500)


@pytest.mark.slow
def test_a_draw_is_on_disk_before_it_is_used_so_a_crash_cannot_hide_it(private, tmp_path):
    for _ in range(3):
        Accountant(private(), Facts(tmp_path / "spent")).draw([0])
    accountant = Accountant(private(), Facts(tmp_path / "spent"))
    accountant.catch_up(1)
    assert accountant.epsilon == epsilon_after(3, 0.5, 1.0, 1e-5)


def test_sampling_earns_no_credit_when_stations_add_the_noise(private, tmp_path):
    accountant = Accountant(private("privacy.noise_at=stations"), Facts(tmp_path / "spent"))
    accountant.catch_up(4)
    assert accountant.epsilon == epsilon_after(4, 1.0, 1.0, 1e-5)


@pytest.mark.slow
def test_a_target_sets_the_noise_and_more_rounds_do_not_stretch_it(private, tmp_path):
    summary = simulator.run(private("privacy.epsilon=5", "training.rounds=4"), tmp_path / "run")
    assert 4.95 < summary["epsilon"] <= 5
    assert summary["epsilon"] == pytest.approx(
        independent_epsilon(4, 0.5, summary["noise_multiplier"], 1e-5), rel=0.005
    )
    again = simulator.run(private("privacy.epsilon=5", "training.rounds=40"), tmp_path / "run")
    assert (again["rounds"], again["epsilon"], again["outcome"]) == (
        4,
        summary["epsilon"],
        "ended by its privacy budget",
    )
    with pytest.raises(InputError, match="One round would spend more"):
        simulator.run(private("privacy.epsilon=0.1", "privacy.noise_multiplier=1"), tmp_path / "other")


@pytest.mark.slow
@pytest.mark.parametrize("noise_at", ["coordinator", "stations"])
def test_the_model_moves_by_the_promised_noise(private, tmp_path, noise_at):
    def after(rounds):
        masked = ("privacy.secure_aggregation=true", "stations.per_round=6", f"privacy.noise_at={noise_at}")
        settings = private(*masked, "privacy.clip=0.01", "privacy.noise_multiplier=3", f"training.rounds={rounds}")
        simulator.run(settings, tmp_path / "run")
        return tensor_file.read(tmp_path / "run" / "model.safetensors", model_file.FORMAT)[0]["backbone.dense1.weight"]

    # Six stations each add a quarter of the variance: five must survive, and one of those may collude.
    expected = 3 * 0.01 / 6 * (math.sqrt(6 / 4) if noise_at == "stations" else 1)
    assert (-after(1) + after(2)).std() == pytest.approx(expected, rel=0.03)


def test_a_private_run_records_its_budget_and_nothing_of_its_cohorts(federation, scenes):
    fed = federation(
        "training.algorithm=feddp", f"data.test_path={scenes}", "stations.per_round=2", "training.rounds=5"
    )
    summary, folder = fed.run_to_the_end(), RunFolder(fed.run.path)
    records = folder.records()
    assert [record["epsilon"] for record in records] == [epsilon_after(n, 2 / 3, 1.0, 1e-5) for n in range(1, 6)]
    assert all(not (record["cohort"] or record["aggregated"] or record["loss"]) for record in records)
    assert (summary["images"], summary["delta"]) == (None, 1e-5)
    rows = [line.split(",") for line in (folder.path / "ledger.csv").read_text().splitlines()]
    assert {station for _, station, _, kind, *_ in rows if kind in ("model", "update")} == {"all"}
    progress = folder.restore().progress
    assert (progress.last_counted, progress.epsilon) == ({}, summary["epsilon"])
    assert folder.saved_draw().cohort == []


@pytest.mark.slow
def test_under_masks_the_epsilon_against_a_station_takes_no_credit_for_sampling(private, tmp_path):
    assert "insider_epsilon" not in simulator.run(private(), tmp_path / "plain")
    summary = simulator.run(private("privacy.secure_aggregation=true"), tmp_path / "masked")
    assert summary["epsilon"] == pytest.approx(independent_epsilon(2, 0.5, 1.0, 1e-5), rel=0.005)
    assert summary["insider_epsilon"] == pytest.approx(independent_epsilon(2, 1.0, 1.0, 1e-5), rel=0.005)
    assert RunFolder(tmp_path / "masked").records()[-1]["insider_epsilon"] == summary["insider_epsilon"]
    assert "against a station" in (tmp_path / "masked" / "report.html").read_text()


def test_a_budget_spent_on_a_round_that_was_cut_short_is_a_failure(private, tmp_path):
    def killed(activity):
        if activity.startswith("round"):
            raise KeyboardInterrupt

    config = private("privacy.epsilon=5", "training.rounds=1", "stations.per_round=6")
    with pytest.raises(KeyboardInterrupt):
        simulator.run(config, tmp_path / "run", on_activity=killed)
    with pytest.raises(FedrsError, match=r"there is no model: the privacy budget"):
        simulator.run(config, tmp_path / "run")


def test_batchnorm_is_refused_in_any_model(private, tmp_path):
    with pytest.raises(InputError, match="has BatchNorm"):
        simulator.run(private("model.name=timm:mobilenetv3_small_050"), tmp_path / "run")


@pytest.fixture
def quiet(scenes, tmp_path, monkeypatch):
    """Run with every station drawn and no noise, and return the weights."""
    monkeypatch.setattr(noise, "gaussian", lambda like, deviation: like.zeros())

    def run(name, *settings):
        simulator.run(small_config(scenes, f"data.test_path={scenes}", *settings), tmp_path / name)
        return tensor_file.read(tmp_path / name / "model.safetensors", model_file.FORMAT)[0]

    return run


@pytest.mark.parametrize("algorithm", ["fedavg", "fedavgm", "fedadam", "fedprox"])
def test_privacy_leaves_an_algorithm_its_own_step(quiet, algorithm):
    # The stations have equally many images, so only clipping and noise could make a difference.
    chosen = f"training.algorithm={algorithm}"
    plain, private = quiet("plain", chosen), quiet("private", chosen, "privacy.clip=1000")
    held_back = quiet("clipped", chosen, "privacy.clip=0.0001")
    assert norm(private - plain) < 0.01 * norm(held_back - plain)


def test_feddp_is_fedavg_with_the_privacy_stage(quiet):
    settings = ("privacy.clip=0.01", "stations.partition=dirichlet")
    assert sha256(quiet("stage", *settings)) == sha256(quiet("feddp", *settings, "training.algorithm=feddp"))


@pytest.mark.parametrize(("algorithm", "share"), [("fedavgm", 0.5), ("fedadam", 0.01 * 0.1 / 0.002)])
def test_the_noise_reaches_the_server_optimiser_of_a_real_federation(federation, scenes, algorithm, share):
    settings = (f"training.algorithm={algorithm}", "privacy.clip=0.0001", "privacy.noise_multiplier=3")
    fed = federation(f"data.test_path={scenes}", "training.rounds=1", *settings)
    assert fed.run_to_the_end()["epsilon"] == epsilon_after(1, 1.0, 3.0, 1e-5)
    name = "backbone.dense1.weight"
    start = network.arrays_of(initial_model.build(fed.config).network)[name]
    moved = tensor_file.read(fed.run.model, model_file.FORMAT)[0][name] - start
    assert moved.std() == pytest.approx(share * 3 * 0.0001 / 3, rel=0.03)
