import pytest

from fedrs.simulation import simulator
from fedrs_server.store.run_folder import RunFolder
from tests.support.processes import small_config


@pytest.mark.slow
@pytest.mark.parametrize("masked", [False, True])
def test_the_next_cohort_scores_the_rounds_in_between_at_no_cost_to_the_model(tmp_path, masked):
    def run(scorers):
        stations = ["stations.count=8", "stations.per_round=3", f"stations.scorers={scorers}"]
        rest = ["training.rounds=4", "data.image_size=16", "data.limit_per_class=20"]
        config = small_config("sample", *stations, *rest, f"privacy.secure_aggregation={str(masked).lower()}")
        return simulator.run(config, tmp_path / str(scorers)), RunFolder(tmp_path / str(scorers)).records()

    (whole, _), (sampled, records) = run(8), run(3)
    everyone = list(range(8))
    assert [r["evaluated"] for r in records] == [everyone, records[2]["cohort"], records[3]["cohort"], everyone]
    assert [sampled[key] for key in ("weights_sha256", "accuracy")] == [whole["weights_sha256"], whole["accuracy"]]
    assert sampled["best_accuracy"] == max(records[0]["accuracy"], records[-1]["accuracy"])
    assert sampled["bytes"]["down"] < 0.8 * whole["bytes"]["down"]
