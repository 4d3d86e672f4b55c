import signal

import numpy as np
import pytest

from fedrs.simulation import simulator
from fedrs_common import algorithms, tensor_file
from fedrs_common.training import model_file
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.tensors_pb2 import Chunk
from fedrs_server.store.run_folder import RunFolder
from tests.support.processes import small_config, wait_until

MASKS, QUANTIZED = "privacy.secure_aggregation=true", "compression.codec=quantized"


def weights(folder):
    return np.concatenate(
        [
            array.ravel()
            for _, array in sorted(tensor_file.read(folder / "model.safetensors", model_file.FORMAT)[0].items())
        ]
    )


@pytest.mark.parametrize(
    "settings",
    [
        ["compression.codec=fp16"],
        ["compression.codec=topk", "training.algorithm=scaffold"],
        [QUANTIZED, "training.algorithm=feddc"],
        [QUANTIZED, MASKS, "training.algorithm=feddisco"],
        [QUANTIZED, MASKS, "training.algorithm=scaffold", "compression.masked_bits=4", "training.rounds=2"],
    ],
    ids=" ".join,
)
def test_the_deployment_and_the_simulator_agree_under_every_codec(federation, tmp_path, settings):
    fed = federation("stations.count=5", "stations.per_round=4", "stations.drop=1", "training.rounds=3", *settings)
    real, simulated = fed.run_to_the_end(), simulator.run(fed.config, tmp_path / "simulated")
    for key in ("weights_sha256", "accuracy", "images"):
        assert real[key] == simulated[key]


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [name for name in algorithms.BUILT_IN if name not in ("feddp", "fedbn")])
def test_masks_do_not_change_what_an_algorithm_learns(scenes, tmp_path, algorithm):
    settings = (f"training.algorithm={algorithm}", f"model.frozen={str(algorithm == 'fed3r').lower()}")
    plain = simulator.run(small_config(scenes, *settings), tmp_path / "plain")
    masked = simulator.run(small_config(scenes, *settings, MASKS), tmp_path / "masked")
    assert masked["accuracy"] == plain["accuracy"]
    np.testing.assert_allclose(weights(tmp_path / "masked"), weights(tmp_path / "plain"), rtol=0.05, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["fedavg", "scaffold"])
@pytest.mark.parametrize("codec", ["quantized", "topk"])
def test_a_lossy_codec_ends_near_the_exact_run_and_resumes_exactly(scenes, tmp_path, algorithm, codec):
    def run(name, *more):
        simulator.run(small_config(scenes, f"training.algorithm={algorithm}", *more), tmp_path / name)
        return weights(tmp_path / name)

    start, exact = run("exact", "training.rounds=1"), run("exact", "training.rounds=16")
    lossy = run("lossy", f"compression.codec={codec}", "training.rounds=16")
    assert np.linalg.norm(lossy - exact) < 0.6 * np.linalg.norm(exact - start)
    run("parts", f"compression.codec={codec}", "training.rounds=7")
    assert np.array_equal(run("parts", f"compression.codec={codec}", "training.rounds=16"), lossy)


def test_a_station_downloads_a_difference_or_the_whole_model_if_its_version_is_gone(federation, scenes):
    fed = federation(QUANTIZED, f"data.test_path={scenes}", "training.rounds=3")
    fed.run_to_the_end()
    for file in fed.run.versions.iterdir():
        file.unlink()
    (held,) = (fed.home / "stations" / "0").rglob("model.*.held")
    held.write_bytes(held.read_bytes()[:-9])
    fed.edit("rounds = 3", "rounds = 5")
    fed.run_to_the_end()
    down = [record["bytes"]["down"] for record in RunFolder(fed.run.path).records()]
    assert down[3] > 5 * max(down[1], down[2], down[4])
    assert down[3] > 3 * down[0]  # The first model follows from the seed, so only handshakes were paid for.


@pytest.mark.parametrize("step", ["terms", "adverts", "envelopes", "survivors", "confirmations"])
def test_a_station_killed_in_any_step_leaves_an_exact_sum(federation, scenes, tmp_path, step):
    fed = federation(MASKS, "stations.count=4", "training.rounds=1", f"data.test_path={scenes}", "stations.grace_s=0")
    survivors = [fed.coordinator(), fed.data_server(), *(fed.station(n) for n in range(3))]
    assert fed.start("tests.support.doomed", "--id", 3, DIE_AT=step).wait() == -signal.SIGKILL
    for process in survivors:
        process.succeeds()
    (record,), counted = fed.run.records(), step in ("survivors", "confirmations")
    assert (record["aggregated"], record["dropped"]) == (
        ([0, 1, 2, 3], {}) if counted else ([0, 1, 2], {"3": "offline"})
    )

    masked = weights(fed.run.path)
    fed.run.path.rename(tmp_path / "masked")
    fed.edit("secure_aggregation = true", "secure_aggregation = false")
    fed.edit("count = 4", f"count = 4\nwait_for = {len(record['aggregated'])}")
    plain = [fed.station(n, "--allow-plain-aggregation") for n in record["aggregated"]]
    for process in [fed.coordinator(), fed.data_server(), *plain]:
        process.succeeds()
    np.testing.assert_allclose(masked, weights(fed.run.path), rtol=0, atol=1e-7)


def test_what_the_coordinator_stores_of_one_update_looks_uniform(federation, scenes):
    fed = federation(MASKS, QUANTIZED, "stations.count=4", f"data.test_path={scenes}")
    _, _, *stations = fed.coordinator(), fed.data_server(), *(fed.station(n) for n in range(3))
    fed.start("tests.support.doomed", "--id", 3, DIE_AT="envelopes").wait()  # Its grace now holds the round open.
    wait_until(lambda: "-envelopes in" in stations[0].output)
    (file,) = fed.run.spool.glob("0.*-envelopes.*")
    slices = [piece for chunk in Spool(file, Chunk).read() for piece in chunk.slices]
    counts = np.bincount(np.frombuffer(b"".join(piece.data for piece in slices), np.uint8), minlength=256)
    assert counts.sum() > 200_000
    assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 420  # Chi-squared: exceeded once in a billion.
    assert [int.from_bytes(piece.data, "little") > 2**32 for piece in slices if "images" in piece.name] == [True, True]


def test_a_station_does_not_let_the_coordinator_turn_the_masks_off(federation):
    fed = federation(MASKS)
    fed.coordinator("--run", "first").says("Coordinating")
    fed.station(0, "--min-cohort", 5).rejects("fewer than 5")
    fed.start("fedrs-server", "stop").succeeds()
    wait_until(lambda: fed.start("fedrs-server", "status").wait())
    fed.edit("secure_aggregation = true", "secure_aggregation = false")
    fed.coordinator()
    fed.station(0).rejects("requires secure aggregation")
