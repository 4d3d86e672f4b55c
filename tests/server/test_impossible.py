"""One station sends what no sound one could. The run ends as it would have without it, and says who it was."""

import logging

import numpy as np
import pytest

from fedrs.simulation import simulator
from fedrs_common.errors import InputError
from fedrs_server.run.failures import RunFailedError
from fedrs_server.store.run_folder import RunFolder
from tests.support import tampering
from tests.support.processes import small_config
from tests.support.tampering import all_right, times, without

FED3R = ("training.algorithm=fed3r", "model.frozen=true", "aggregation.rule=mean")


def algorithm(name):
    return (f"training.algorithm={name}",)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "fault", "why"),
    [
        (("training.max_update_norm=5",), times("count/images", 10**6), ",000,000 images, and it declared"),
        ((), times("change/delta/", 1e6), "its change 'delta' is"),
        (algorithm("scaffold"), times("change/control/", 100), "its control has a length of"),
        (algorithm("feddc"), times("count/stations", 3), "counts 3 stations"),
        (algorithm("fednova"), times("statistic/steps", 3), "steps, and its images give"),
        (algorithm("fednova"), times("statistic/steps", 0), "counts 0 steps"),
        (algorithm("feddisco"), times("statistic/weight", 1000), "its weight is"),
        (FED3R, times("gram", 0.9), "no images could give its statistics"),
        (FED3R, times("gram", 0), "no images could give its statistics"),
        (FED3R, times("gram", 1e6), "its statistic 'gram' is"),
        (FED3R, times("gram", np.nan), "holds NaN"),
        (FED3R, times("classes", -1), "fewer than no images"),
        ((*FED3R, "algorithm.rounded=true"), times("classes", 2), "images, and it declared"),
    ],
)
def test_the_run_is_that_of_the_others(scenes, tmp_path, caplog, settings, fault, why):
    config = small_config(scenes, *settings)
    part = "statistic/" if settings[:3] == FED3R else "change/"
    summary = tampering.run(config, tmp_path / "faulty", fault)
    alone = tampering.run(
        config.changed("training", rounds=1 if part == "statistic/" else 2), tmp_path / "alone", without(part)
    )
    assert (summary["outcome"], summary["weights_sha256"]) == ("finished", alone["weights_sha256"])
    assert (list(summary["faults"]), summary["left_out"]) == (["1"], {"1": "refused"})
    assert why in summary["faults"]["1"]["why"]
    assert "Refused the answer of station 1" in caplog.text
    assert "Refused and screened" in (tmp_path / "faulty" / "report.html").read_text()


@pytest.mark.parametrize(
    ("settings", "fault", "why"),
    [
        ((), all_right, "its score is over 3,000,000 images"),
        ((), times("metric/loss", -1), "cannot have a loss of -"),
        (FED3R, times("calibration/gaps", 1e6), "sums for calibration"),
    ],
)
def test_a_false_score_is_left_out_of_the_runs(scenes, tmp_path, settings, fault, why):
    config = small_config(scenes, "training.rounds=1", *settings)
    summary = tampering.run(config, tmp_path, fault)
    (record,) = RunFolder(tmp_path).records()
    assert record["evaluated"] == [0, 2]
    assert why in record["scores_refused"]["1"] == summary["faults"]["1"]["why"]


def test_a_buffered_run_checks_each_update_as_it_arrives(scenes, tmp_path):
    config = small_config(scenes, "stations.schedule=buffered", "stations.per_round=2")
    summary = tampering.run(config, tmp_path, times("count/images", 2))
    assert "and it declared" in summary["faults"]["1"]["why"]
    assert [record["aggregated"] for record in RunFolder(tmp_path).records()] == [[0, 2]] * 2


def test_a_run_that_cannot_do_without_the_station_names_it_and_blames_no_learning_rate(scenes, tmp_path):
    with pytest.raises(RunFailedError, match=r"stations 1 were refused \(no images could") as failure:
        tampering.run(small_config(scenes, *FED3R, "stations.quorum=3"), tmp_path, times("gram", 0))
    assert "training.lr" not in str(failure.value)


@pytest.mark.parametrize("hidden_by", ["privacy.secure_aggregation=true", "algorithm.rounded=true"])
def test_a_station_checks_what_the_coordinator_cannot_see(scenes, tmp_path, monkeypatch, caplog, hidden_by):
    from fedrs_common.solve import statistics

    products, calls = statistics._products, []

    def once_too_small(rows, targets):
        sums = products(rows, targets)
        calls.append(len(rows) > 1)
        return {**sums, "gram": sums["gram"] * (0.9 if calls[-1] and sum(calls) == 1 else 1)}

    monkeypatch.setattr(statistics, "_products", once_too_small)
    caplog.set_level(logging.WARNING)
    summary = simulator.run(small_config(scenes, *FED3R, "stations.count=5", hidden_by), tmp_path)
    assert (summary["outcome"], list(summary["left_out"].values())) == ("finished", ["refused"])
    assert summary["faults"].keys() == summary["left_out"].keys()
    assert "no images could give its statistics" in caplog.text


def test_an_impossible_masked_sum_is_discarded(scenes, tmp_path, monkeypatch, caplog):
    from fedrs_client.work.answers import statistics

    packed = statistics.checked_and_packed

    def no_gram(*arguments):
        update = packed(*arguments)
        update["statistic/gram"] *= 0
        return update

    monkeypatch.setattr(statistics, "checked_and_packed", no_gram)
    with pytest.raises(RunFailedError, match="masked sum of stations"):
        simulator.run(small_config(scenes, *FED3R, "privacy.secure_aggregation=true"), tmp_path)
    assert "is discarded: no images could give" in caplog.text


@pytest.mark.parametrize("settings", [FED3R, algorithm("centralized")])
def test_a_bound_that_would_do_nothing_is_refused(scenes, tmp_path, settings):
    with pytest.raises(InputError, match=r"max_update_norm shortens a change .* sends none\. Remove it"):
        simulator.run(small_config(scenes, *settings, "training.max_update_norm=1"), tmp_path)
