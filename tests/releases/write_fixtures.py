"""Write the fixtures of the release that is checked out: python -m tests.releases.write_fixtures tests/releases/N

They are written once, from generated scenes, and never again. No key and no log is kept.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import fedrs
from fedrs_common.imagery import samples
from tests.support import images
from tests.support.processes import Federation, Processes
from tests.support.puppet import Puppet

SCENE_TIME = 1_700_000_000
"""Caches are named by their files' times, which git does not keep."""
SETTINGS = (
    *("data.image_size=16", "stations.count=3", "stations.per_round=2", "training.rounds=6", "training.epochs=20"),
    *("training.algorithm=scaffold", "compression.codec=quantized", "compression.history=2"),
)
LEFT_OUT = shutil.ignore_patterns("kits", "authority", "logs", "*lock", ".*")


def write_runs(work, out):
    scenes = images.write_folder(work / "federation" / "scenes", 5, size=16)
    for file in scenes.rglob("*.png"):
        os.utime(file, (SCENE_TIME, SCENE_TIME))
    with Processes(work / "logs") as processes:
        fed = Federation(work / "federation", processes, scenes, SETTINGS)
        coordinator = fed.coordinator()
        with Puppet(fed, 0) as puppet:
            (out / "plan.json").write_text(puppet.plan.to_json())
        running = [coordinator, fed.data_server(), *fed.stations()]
        fed.rounds_done(3)
        for process in running:
            process.kill()
        assert len(fed.run.records()) == 3
        shutil.copytree(fed.home, out / "halfway", ignore=LEFT_OUT)
        fed.run_to_the_end()
        shutil.copytree(fed.run.path, out / "finished", ignore=LEFT_OUT)


def write_deep_model(work, out):
    """Four bands of 16 bits, of which three are taken."""
    for name in images.CLASSES:
        for number in range(5):
            scene = samples.scene(name, number, 16).transpose(2, 0, 1) * np.uint16(30)
            images.write_raster(work / "deep" / name / f"{number}.tif", np.concatenate([scene, scene[:1] // 2]))
    data = {"path": work / "deep", "image_size": 16, "bands": [4, 2, 3], "scale": [0, 8000]}
    fedrs.simulate({"data": data, "stations": {"count": 2}}, work / "deep-run")
    shutil.copy(work / "deep-run" / "model.safetensors", out / "deep.safetensors")
    shutil.copy(work / "deep" / "Sea" / "0.tif", out / "deep.tif")


def write_logits(out):
    logits = {}
    for name, image in (("finished", "halfway/scenes/Sea/0.png"), ("deep.safetensors", "deep.tif")):
        model = fedrs.load_model(out / name)
        logits[name] = {"image": image, "logits": model(torch.stack([model.read(out / image)]))[0].tolist()}
    (out / "logits.json").write_text(json.dumps(logits, indent=2) + "\n")


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    (target := Path(sys.argv[1])).mkdir()
    with tempfile.TemporaryDirectory(prefix="fedrs-fixtures-") as scratch:
        write_runs(Path(scratch), target)
        write_deep_model(Path(scratch), target)
    write_logits(target)
