import csv
import os
import signal
import statistics
import subprocess
import sys

import psutil
import pytest

import fedrs
from fedrs.bench import study
from fedrs_common.errors import InputError
from tests.support.processes import PATIENCE_S, wait_until
from tests.support.tools import ROOT, SCRIPTS

STUDY = """
seeds = [0, 1]
settings.data.image_size = 32
settings.stations.count = 3
settings.training = { rounds = 2, epochs = 1, batch_size = 8 }

[[grid]]
name = "=CNN <b>|"
vary.training.algorithm = ["fedavg", { label = "prox", training.algorithm = "fedprox", algorithm.mu = 1.0 }]

[[grid]]
name = "masked"
seeds = [0]
settings.model = { name = "mae", weights = "ENCODER" }
settings.data.image_size = 64
vary.patches.mask_ratio = [0.5, 0.75]
vary.stations.partition = ["iid", "ds1"]
"""
# A cluster on loopback, which ends with its standard input.
RAY = """
import ray, sys
node = ray.init("local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=10**8)
print(node.address_info["gcs_address"], flush=True)
sys.stdin.read()
ray.shutdown()
"""
RAY_VARIABLES = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "disabled"}


@pytest.fixture
def bench(tmp_path, scenes, tiny_mae):
    """A function that starts `fedrs bench`. It has children of its own, and so is no child of the fork server."""
    (tmp_path / "study.toml").write_text(STUDY.replace("ENCODER", str(tiny_mae)))
    started = []

    def start(*options):
        command = [SCRIPTS / "fedrs", "bench", "study.toml", "--data", scenes, *options]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(psutil.Popen(command, cwd=tmp_path, env=os.environ | RAY_VARIABLES, **pipes))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            process.kill()


def ended(process, status=0):
    said = process.communicate(timeout=PATIENCE_S)[0]
    assert process.returncode == status, said
    return said


def table(folder):
    with (folder / "results.csv").open() as file:
        return list(csv.DictReader(file))


def test_an_interrupted_study_resumes_and_gives_the_table_that_ray_gives(bench, tmp_path, scenes):
    first = bench("--out", "local", "--jobs", "1")
    next(line for line in first.stdout if line.startswith("[1/8"))
    children = first.children(recursive=True)
    first.send_signal(signal.SIGINT)
    assert "resumes" in ended(first, 1)
    wait_until(lambda: not any(c.is_running() and c.status() != psutil.STATUS_ZOMBIE for c in children))
    assert "missing" in (tmp_path / "local" / "results.md").read_text()
    assert "of which 0" not in ended(bench("--out", "local"))

    rows = table(tmp_path / "local")
    settings = {
        "data": {"path": scenes, "image_size": 32},
        "stations": {"count": 3},
        "training": {"rounds": 2, "epochs": 1, "batch_size": 8},
    }
    direct = [fedrs.simulate({**settings, "seed": seed}, threads=1).summary for seed in (0, 1)]
    for column, values in (
        ("accuracy", [s["accuracy"] for s in direct]),
        ("bytes", [s["bytes"]["up"] + s["bytes"]["down"] for s in direct]),
    ):
        assert float(rows[0][f"{column}_mean"]) == pytest.approx(statistics.mean(values))
        assert float(rows[0][f"{column}_sd"]) == pytest.approx(statistics.stdev(values), rel=1e-4)
    assert [row["grid"] for row in rows] == ["'=CNN <b>|"] * 2 + ["masked"] * 4
    assert (
        float(rows[4]["scene_bytes_mean"])
        < float(rows[2]["scene_bytes_mean"])
        < float(rows[2]["scene_bytes_raw_mean"])
        == 64 * 64 * 3
    )
    assert len(list((tmp_path / "local" / "features").glob("*/*"))) == 2 * 60
    assert not list((tmp_path / "local").rglob("*.safetensors"))

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", RAY], env=os.environ | RAY_VARIABLES, **pipes) as cluster:
        ended(bench("--out", "ray", "--ray", cluster.stdout.readline().strip()))
    for name in ("results.csv", "results.md"):
        assert (tmp_path / "ray" / name).read_text() == (tmp_path / "local" / name).read_text()
    assert "## =CNN \\<b\\>\\|" in (tmp_path / "ray" / "results.md").read_text()


def test_a_study_goes_on_past_a_cell_that_fails(bench, tmp_path):
    (tmp_path / "study.toml").write_text(
        'settings.training.rounds = 1\n[[grid]]\nname = "a"\nvary.training.lr = [1e30, 0.01]'
    )
    said = ended(bench("--jobs", "1"), 1)
    assert "FAILED. Training diverged" in said
    assert "1 of 2 cells failed" in said
    assert [(row["runs"], row["note"]) for row in table(tmp_path / "runs" / "study")] == [
        ("0", "1 of 1 missing"),
        ("1", ""),
    ]
    assert (tmp_path / "runs" / "study" / "curves.png").exists()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "grid is missing"),
        ("seed = [1]\n[[grid]]\nname = 'a'", "Did you mean 'seeds'"),
        ("[[grid]]\nname = 'a'\nvary.training.algorithm = ['fedavg', 'fedprx']", "a, fedprx: Unknown algorithm"),
        ("[[grid]]\nname = 'a'\nvary.training.lrr = [1.0]", "Did you mean 'training.lr'"),
        ("[[grid]]\nname = 'a'\nvary.training.lr = 0.1", "must be a list"),
        ("[[grid]]\nname = 'a'\nvary.x = [{ training.lr = 0.1 }]", "needs a name"),
        ("[[grid]]\nname = 'a'\nvary.training.lr = [0.1, 0.1]", "repeats"),
        ("[[grid]]\nname = 'a'\nvary.stations.partition = ['iid', 'ds3']", "a, ds3, seed 0: Partition 'ds3'"),
        ("[[grid]]\nname = 'a'\nvary.data.path = ['here', 'there']", "varies data.path"),
        ("[[grid]\n", "not valid TOML"),
    ],
)
def test_a_bad_study_fails_before_any_cell_runs(processes, scenes, tmp_path, text, complaint):
    (tmp_path / "study.toml").write_text(text)
    processes.start("fedrs", "bench", "study.toml", "--data", scenes).rejects(complaint)
    assert not (tmp_path / "runs").exists()


def test_the_manuals_example_is_a_valid_study(tmp_path):
    (tmp_path / "s.toml").write_text((ROOT / "docs" / "studies.md").read_text().split("```toml")[1].split("```")[0])
    assert len(study.load(str(tmp_path / "s.toml"), "sample", []).cells) == 12


@pytest.mark.parametrize("size", ["", "-small"])
@pytest.mark.parametrize("name", ["algorithms", "masking", "dropout", "faults"])
def test_every_shipped_study_is_valid(name, size, tmp_path):
    for folder in ("val_imbalanced", *(f"NIID-{split}/client_{n}" for split in (1, 2) for n in range(47))):
        (tmp_path / folder).mkdir(parents=True)
    cells = study.load(name + size, str(tmp_path) if name == "algorithms" else "sample", []).cells
    assert len({cell.key for cell in cells}) == len(cells) > 30
    with pytest.raises(InputError, match="Give --data"):
        study.load(name + size, None, [])
