"""What release 1 wrote opens whole, resumes, and predicts the same."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import fedrs
from fedrs_common import addresses, tensor_file
from fedrs_common import config as configs
from fedrs_common.credentials import kits
from fedrs_common.credentials.authority import Authority
from fedrs_common.credentials.kits import Party, Role
from fedrs_common.protocol.plan import Plan
from fedrs_common.tensors import sha256
from fedrs_common.training import model_file
from tests.support import images

SCENE_TIME = 1_700_000_000
"""Caches are named by their files' times, which git does not keep."""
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
    return tensor_file.read(run / "model.safetensors", model_file.FORMAT)[0]


def test_a_run_stopped_half_way_resumes_with_its_stations_state_and_says_that_its_split_is_new(processes, tmp_path):
    home = halfway_federation(tmp_path / "federation")
    said = [process.succeeds() for process in [processes.start(*program, cwd=home) for program in PROGRAMS]]
    assert "includes images that it has trained on" in said[0]
    assert "missing or damaged" not in "".join(said)
    resumed, recorded = summary(home / "run"), summary(FIXTURES / "finished")
    for key in ("run_id", "rounds", "outcome", "images"):
        assert resumed[key] == recorded[key]
    for log in ("rounds.jsonl", "ledger.csv"):
        assert (home / "run" / log).read_text().startswith((FIXTURES / "halfway" / "run" / log).read_text())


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
    assert plan.config == config.changed("data", path="dealt")
    assert (config.training.algorithm, config.compression.codec, config.stations.cohort) == ("scaffold", "quantized", 2)


def test_a_model_goes_on_ignoring_tags_though_its_run_no_longer_does(release, tmp_path):
    for label in (2, 10):
        for number in range(6):
            values = images.noise(3, 1000, 1000 + 200 * label, "uint16", 16, seed=label * number)
            path = tmp_path / "archive" / str(label) / f"{number}.tif"
            images.write_raster(path, values, scales=[1e-4] * 3, offsets=[-0.1] * 3)
    Image.fromarray(images.noise(4, 0, 99, "uint8", 16).T).save(picture := tmp_path / "picture.tif")
    data = {"path": str(tmp_path / "archive"), "image_size": 16, "scale": 3000, "classes": ["10", "2"]}
    data |= {"mean": [0.5] * 3, "std": [0.25] * 3}
    config = {"data": data, "stations": {"count": 2}, "training": {"algorithm": "feddc", "rounds": 1}}
    script = (
        f"import fedrs, numpy; fedrs.simulate({config!r}, 'run')\n"
        f"numpy.save('seen', [fedrs.load_model('run').read(file) for file in {[str(path), str(picture)]}])"
    )
    release(1, "-c", script, cwd=tmp_path).ends()
    model = fedrs.load_model(tmp_path / "run")
    assert np.array_equal([model.read(path), model.read(picture)], np.load(tmp_path / "seen.npy"))
    config["training"]["rounds"] = 2
    assert fedrs.simulate(config, tmp_path / "run").summary["rounds"] == 2
    assert fedrs.load_model(tmp_path / "run").read(path).mean() == pytest.approx(1 / 3, abs=0.02)
