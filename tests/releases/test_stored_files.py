"""What release 1 wrote opens whole, resumes to the same weights, and predicts the same."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
import torch

import fedrs
from fedrs_common import addresses, tensor_file
from fedrs_common import config as configs
from fedrs_common.credentials import kits
from fedrs_common.credentials.authority import Authority
from fedrs_common.credentials.kits import Party, Role
from fedrs_common.protocol.plan import Plan
from fedrs_common.tensors import norm, sha256
from tests.releases.write_fixtures import SCENE_TIME

FIXTURES = Path(__file__).with_name("1")
PROGRAMS = [("fedrs-server", "start"), ("fedrs-data-server", "start"), *(("fedrs-client", "--id", n) for n in range(3))]
KIT = '{"format": 1, "coordinator": "127.0.0.1:7600", "require_secure_aggregation": false, "min_cohort": 3}'


def halfway_federation(home):
    """The federation that was killed in its fourth round of six, with kits as release 1 laid them out."""
    shutil.copytree(FIXTURES / "halfway", home)
    for file in (home / "scenes").rglob("*.png"):
        os.utime(file, (SCENE_TIME, SCENE_TIME))
    free, config = iter(addresses.free_on_loopback(2)), home / "federation.toml"
    config.write_text(re.sub(r"127\.0\.0\.1:\d+", lambda _: next(free), config.read_text()))
    authority = Authority.create()
    for party in [Party(Role.COORDINATOR), Party(Role.DATA_SERVER), *(Party(Role.STATION, n) for n in range(3))]:
        kit = authority.issue(party, home / "kits" / str(party), "")
        kit.folder.mkdir(parents=True)
        (kit.folder / "ca.pem").write_bytes(kit.authority_pem)
        (kit.folder / "cert.pem").write_bytes(kit.certificate_pem)
        kits.write_key(kit.folder / "key.pem", kit.key_pem)
        (kit.folder / "kit.json").write_text(KIT)
    return home


def summary(run):
    return json.loads((run / "summary.json").read_text())


def weights(run):
    return tensor_file.read(run / "model.safetensors", 2)[0]


def finish(processes, home):
    for process in [processes.start(*program, cwd=home) for program in PROGRAMS]:
        assert "WARNING" not in process.succeeds().replace("WARNING No coordinator answers", "")
    return summary(home / "run")


def test_a_run_stopped_half_way_resumes_with_its_stations_state(processes, tmp_path):
    home = halfway_federation(tmp_path / "federation")
    resumed, recorded = finish(processes, home), summary(FIXTURES / "finished")
    for key in ("run_id", "rounds", "outcome", "images", "test_images", "partition"):
        assert resumed[key] == recorded[key]
    assert resumed["bytes"]["patches"] == recorded["bytes"]["patches"]
    assert (home / "run" / "rounds.jsonl").read_text().startswith((FIXTURES / "halfway/run/rounds.jsonl").read_text())
    # Another processor may round otherwise than the one that wrote the fixtures. The next test is exact on any.
    expected = weights(FIXTURES / "finished")
    assert norm(weights(home / "run") - expected) < 0.01 * norm(expected)


def test_it_ends_with_the_very_weights_that_release_1_ends_with(processes, release_1, tmp_path):
    old = halfway_federation(tmp_path / "old")
    for process in [release_1("-m", name.replace("-", "_"), *rest, cwd=old) for name, *rest in PROGRAMS]:
        process.ends()
    today = finish(processes, halfway_federation(tmp_path / "today"))
    assert today["weights_sha256"] == summary(old / "run")["weights_sha256"]


def test_a_finished_run_is_reported_and_starts_again_as_finished(processes, tmp_path):
    home = halfway_federation(tmp_path / "federation")
    shutil.copytree(FIXTURES / "finished", home / "finished")
    processes.start("fedrs", "report", "finished", cwd=home).succeeds()
    processes.start("fedrs-server", "start", "--run", "finished", cwd=home).succeeds()
    recorded = summary(FIXTURES / "finished")
    assert recorded.items() <= summary(home / "finished").items()
    assert sha256(weights(home / "finished")) == recorded["weights_sha256"]


@pytest.mark.parametrize(("name", "recorded"), json.loads((FIXTURES / "logits.json").read_text()).items())
def test_a_model_predicts_the_same(name, recorded):
    model = fedrs.load_model(FIXTURES / name)
    logits = model(torch.stack([model.read(FIXTURES / recorded["image"])]))
    assert logits[0].tolist() == pytest.approx(recorded["logits"], abs=1e-4)


def test_a_plan_and_a_config_mean_what_they_meant():
    text = (FIXTURES / "plan.json").read_text()
    plan, config = Plan.from_json(text), configs.load(FIXTURES / "halfway" / "federation.toml")
    assert json.loads(plan.to_json()) == json.loads(text)
    assert plan.config == config.changed("data", path="dealt").begun_under(1)
    assert (config.training.algorithm, config.compression.codec, config.stations.cohort) == ("scaffold", "quantized", 2)
