"""Write the fixtures in tests/releases/2: python -m tests.releases.write_fixtures

They were written once, from generated scenes, by release 2's source (commit c8e21a4), and are never written again.
This file is the record of how each came about, and needs that source: it looks into `state/` to know when to stop.
No key and no log is kept. The writer of tests/releases/1 is this file as it was in c8e21a4.
"""

import json
import os
import shutil
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.numpy import load_file, save_file

import fedrs
from tests.releases import test_release_2 as stored
from tests.releases import test_solved_heads as heads
from tests.releases.test_release_2 import FIXTURES, SCENE_TIME, start_station, stop
from tests.support import images
from tests.support.processes import Federation, Processes, wait_until

__all__ = ["SCENE_TIME"]  # The scenes of release 1 had the same time, and its tests take it from here.

SIDE = 16
SOLVED = ("training.algorithm=fed3r", "model.frozen=true", "model.precision=float32", f"data.image_size={SIDE}")
OWN_FOLDERS = (f"data.classes={images.CLASSES}", "network.heartbeat_s=0.5")
LEFT_OUT = shutil.ignore_patterns("kits", "authority", "logs", "*lock", ".*", "secrets-*", "own_code.py", "__pycache__")
STUDY = """\
title = "Two methods"
seeds = [0, 1]
settings.data = { image_size = 16, limit_per_class = 5 }
settings.stations.count = 2
settings.training = { rounds = 2, epochs = 1 }

[[grid]]
name = "CNN"
vary.training.algorithm = ["fedavg", { label = "solved", training.algorithm = "fed3r", model.frozen = true }]
"""


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="fedrs-fixtures-") as folder, Processes(Path(folder, "logs")) as processes:
        try:
            yield Path(folder), processes
        except BaseException:
            for log in sorted(Path(folder, "logs").rglob("*.log")):
                print(f"{log.name}:\n{log.read_text()[-1500:]}")
            raise


def with_own_code(home, processes, settings):
    home.mkdir(exist_ok=True)
    shutil.copy(FIXTURES / "own_code.py", home)
    with chdir(home):
        return Federation(home, processes, None, settings)


def with_stored_cnn(home, processes, data, settings):
    """Its frozen weights are a file, because the last bits of those that a seed gives depend on the processor."""
    tensors = load_file(FIXTURES.with_name("1") / "finished" / "model.safetensors")
    backbone = {name.removeprefix("backbone."): array for name, array in tensors.items() if "backbone." in name}
    home.mkdir(exist_ok=True)
    save_file(backbone, home / "cnn.safetensors")
    return Federation(home, processes, data, [*settings, f"model.weights={home / 'cnn.safetensors'}"])


def add_images(fed, station, per_class, first=0, classes=images.CLASSES):
    folder = fed.home / "images" / str(station)
    images.write_folder(folder, per_class, classes, first=100 * station + first, size=SIDE)
    stored.set_scene_times(folder)


def wait_for_edition(fed, number, holders):
    def is_held():
        files = [fed.home / "stations" / str(station) / "model.safetensors" for station in holders]
        return all(file.exists() and file.read_bytes() == fed.run.model.read_bytes() for file in files)

    wait_until(lambda: fed.run.summary.exists() and fed.summary()["rounds"] >= number, f"edition {number}")
    wait_until(is_held, "the stations' copies")
    wait_until(lambda: all((fed.home / "stations" / str(s) / "report.html").exists() for s in holders), "reports")


def write_standing(work, processes):
    """Five editions: the founders, more images at station 0, a new class, its images, and station 2 withdrawn.

    Then station 1's new statistics are kept, and their edition waits for station 3, whose answer is ready to send.
    """
    settings = [*SOLVED, *OWN_FOLDERS, "stations.schedule=standing", "stations.count=4", "stations.away_s=3600"]
    fed, everyone = with_stored_cnn(work / "standing", processes, None, settings), range(4)
    for station in everyone:
        add_images(fed, station, 5)
    coordinator, stations = fed.coordinator(), [start_station(fed, station) for station in everyone]
    wait_for_edition(fed, 1, everyone)

    def restart_with_more(station, first, classes=images.CLASSES, options=()):
        stop(stations[station])
        add_images(fed, station, 9 // len(classes) - 1, first, classes)
        stations[station] = start_station(fed, station, *options)

    restart_with_more(0, 10)
    wait_for_edition(fed, 2, everyone)
    stop(coordinator)
    fed.edit('"Desert",', '"Desert", "Farmland",')
    coordinator = fed.coordinator()
    wait_for_edition(fed, 3, everyone)
    restart_with_more(0, 20, ["Farmland"])  # So station 3's statistics keep the first list of classes.
    wait_for_edition(fed, 4, everyone)
    fed.start("fedrs-server", "withdraw", 2).succeeds()
    wait_for_edition(fed, 5, everyone)

    restart_with_more(3, 10, options=("--max-rate", 2000))
    wait_until(lambda: stored.times_sent(fed.home / "stations" / "3") == 2, "station 3's upload")
    kept = fed.run.contributions / "1.safetensors"
    before = kept.read_bytes()
    add_images(fed, 1, 2, 10)
    wait_until(lambda: kept.read_bytes() != before, "station 1's statistics")
    stop(coordinator, *stations)
    assert len(fed.run.records()) == 5
    images.write_folder(fed.home / "later", 2, ["Sea"], first=900, size=SIDE)
    shutil.copytree(fed.home, FIXTURES / "standing", ignore=LEFT_OUT)


def write_masked(work, processes):
    """Stations 0 to 2 are in one masked sum of rounded statistics. Station 3 waits for 4 and 5, which have not come."""
    settings = [*SOLVED, *OWN_FOLDERS, "stations.schedule=standing"]
    settings += ["privacy.secure_aggregation=true", "algorithm.rounded=true", "model.name=own_code:Pooled"]
    fed = with_own_code(work / "masked", processes, settings)
    for station in range(6):
        add_images(fed, station, 5)
    running = [fed.coordinator(), *(start_station(fed, station) for station in range(3))]
    wait_for_edition(fed, 1, range(3))
    wait_until(lambda: fed.summary()["accuracy"] is not None, "the masked scores")
    fed.start("fedrs", "kit", "add", 3).succeeds()
    running.append(start_station(fed, 3))
    wait_for_edition(fed, 1, [3])
    stop(*running)
    shutil.copytree(fed.home, FIXTURES / "masked", ignore=LEFT_OUT)
    # A station's last answer in a masked sum is its shares of the others' seeds.
    for answer in (FIXTURES / "masked").glob("stations/*/transfers/answer-*"):
        answer.unlink()


def write_once(work, processes):
    """A data server feeds three stations, of which 0 and 1 are counted. `finished` is the run after station 2 came."""
    scenes = images.write_even_folder(work / "once" / "scenes", 15, size=SIDE)
    stored.set_scene_times(scenes)
    fed = with_stored_cnn(work / "once", processes, scenes, [*SOLVED, "stations.wait_for=2"])
    running = [fed.coordinator(), fed.data_server(), fed.station(0), fed.station(1)]
    fed.rounds_done(1)
    stop(*running)
    shutil.copytree(fed.home, FIXTURES / "once", ignore=LEFT_OUT)
    fed.run_to_the_end()
    shutil.copytree(fed.run.path, FIXTURES / "finished", ignore=LEFT_OUT)


def write_buffered(work, processes):
    """Two steps of three are made, the second with a stale update. Stations 2 and 3 have updates in the buffer."""
    settings = [*OWN_FOLDERS, f"data.image_size={SIDE}", "model.name=own_code:Pooled", "training.lr=0.1"]
    settings += ["stations.schedule=buffered", "stations.count=4", "stations.per_round=3", "training.rounds=3"]
    test = images.write_folder(work / "buffered" / "test", 2, first=900, size=SIDE)
    fed = with_own_code(work / "buffered", processes, [*settings, f"data.test_path={test}", "stations.grace_s=600"])
    for station in range(4):
        add_images(fed, station, 3)
    coordinator = fed.coordinator()

    def visit(station, round_number):
        running = start_station(fed, station)
        wait_until((fed.run.buffer / f"{round_number}-{station}.update").exists, f"station {station}'s update")
        stop(running)

    slow = start_station(fed, 3, "--max-rate", 500)
    wait_until(lambda: list(fed.run.tasks.glob("3*")), "station 3's task")
    slow.kill()
    for station, round_number in [(0, 1), (1, 1), (2, 2), (1, 2), (3, 3), (2, 3)]:
        visit(station, round_number)
    stop(coordinator)
    assert [record["staleness"] for record in fed.run.records()][1:] == [{"1": 0, "2": 0, "3": 1}]
    shutil.copytree(fed.home, FIXTURES / "buffered", ignore=LEFT_OUT)


def write_encoders(work):
    """Save a tiny MAE and a tiny DINOv2 with random weights, as transformers does."""
    from transformers import Dinov2Config, Dinov2Model, ViTMAEConfig, ViTMAEForPreTraining

    torch.manual_seed(0)
    shape = {"hidden_size": 8, "num_hidden_layers": 3, "num_attention_heads": 2, "initializer_range": 0.1}
    Dinov2Model(Dinov2Config(image_size=28, patch_size=14, **shape)).save_pretrained(work / "dinov2")
    mae = ViTMAEForPreTraining(ViTMAEConfig(image_size=64, intermediate_size=16, decoder_num_hidden_layers=1, **shape))
    torch.nn.init.normal_(mae.vit.embeddings.position_embeddings)
    mae.save_pretrained(work / "mae")


def write_models(work, processes):
    """Models of the other tasks and encoders, and one of four bands whose files have scale and offset tags."""
    write_encoders(work)
    (out := FIXTURES / "models").mkdir()
    scenes = images.write_folder(work / "scenes", 10, size=64)
    by_class = [[np.asarray(Image.open(scenes / name / f"{n}.png")) for n in range(10)] for name in images.CLASSES]
    (work / "pairs" / "images").mkdir(parents=True)
    (work / "pairs" / "masks").mkdir()
    table = ["path,labels"]
    for number in range(30):
        left, right = number % 3, number // 3 % 3
        mask = np.tile(np.where(np.arange(64) < 16 + number, left, right), (64, 1))
        picture = np.where(mask[..., None] == left, by_class[left][number // 3], by_class[right][number // 3])
        Image.fromarray(picture).save(work / "pairs" / "images" / f"{number}.png")
        Image.fromarray((mask + 1).astype(np.uint8)).save(work / "pairs" / "masks" / f"{number}.png")
        table.append(f"pairs/images/{number}.png,{';'.join(images.CLASSES[c] for c in sorted({left, right}))}")
        bands = by_class[left][number // 3][::2, ::2].transpose(2, 0, 1) * np.uint16(30)
        values, tags = np.concatenate([bands, bands[:1] // 2]) + 1000, {"scales": [1e-4] * 4, "offsets": [-0.1] * 4}
        images.write_raster(work / "tagged" / images.CLASSES[left] / f"{number}.tif", values, **tags)
    (work / "labels.csv").write_text("\n".join(table))
    shutil.copy(work / "pairs" / "images" / "5.png", out / "scene.png")
    shutil.copy(work / "tagged" / "Forest" / "1.tif", out / "tagged.tif")

    def write(name, preset, encoder, **data):
        model = {"weights": str(work / encoder), "precision": "float32"}
        config = {"data": {"image_size": 28, **data}, "model": model, "stations": {"count": 2, "partition": "iid"}}
        fedrs.simulate(config | {"algorithm": {"ridge": 0.1}}, work / f"run-{name}", preset=preset)
        shutil.copy(work / f"run-{name}" / "model.safetensors", out / f"{name}.safetensors")

    write("segment", "land-cover", "dinov2", path=work / "pairs", legend={"Desert": 1, "Forest": 2, "Sea": 3})
    write("multilabel", "accurate", "dinov2", path=work / "labels.csv", task="multilabel")
    write("tagged", "accurate", "dinov2", path=work / "tagged", scale=[0, 10000], rgb_bands=[1, 2, 3])
    write("masked-patches", "one-shot", "mae", path=scenes, image_size=64)


def write_study(work, processes):
    """Of its cells, only the results and the rounds are kept."""
    (home := work / "study").mkdir()
    (home / "study.toml").write_text(STUDY)
    processes.start("fedrs", "bench", "study.toml", "--data", "sample", "--out", "folder", cwd=home).succeeds()
    processes.start("fedrs", "report", "folder", "--out", "tables.tex", cwd=home).succeeds()
    kept = ["study.toml", "tables.tex", "folder/study.json", "folder/results.csv", "folder/results.md"]
    for file in (f for pattern in [*kept, "*/cells/*/cell.json", "*/cells/*/rounds.jsonl"] for f in home.glob(pattern)):
        (copy := FIXTURES / file.relative_to(work)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)


def write_solved_heads(work, processes):
    solved = {name: heads.solve(case, work / name) for name, case in heads.CASES.items()}
    figures = {name: json.dumps(found) for name, (_, found) in solved.items()}
    save_file({name: np.ascontiguousarray(head) for name, (head, _) in solved.items()}, heads.GOLDEN, figures)


def write_expected(work, processes):
    """Record what release 2 reaches from the fixtures as they are stored."""
    facts, arrays = {"records": {}, "classes": {}}, {}
    for name, resume in stored.RESUME.items():
        with Processes(work / "logs" / name) as own:
            for stage, reached in enumerate(resume(stored.Restored(name, work / name, own))):
                facts["records"].setdefault(name, []).append(reached["record"])
                arrays |= {f"{name}/{stage}/{tensor}": array for tensor, array in reached["tensors"].items()}
    arrays["withdrawal"] = stored.head_after_withdrawal(stored.Restored("standing", work / "withdrawal", processes))
    for name in stored.MODELS:
        facts["classes"][name], arrays[f"scores/{name}"] = stored.scores_of(name)
    (FIXTURES / "expected.json").write_text(json.dumps(facts, indent=2) + "\n")
    save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, FIXTURES / "expected.safetensors")


WRITERS = [write_standing, write_masked, write_once, write_buffered, write_models, write_study, write_solved_heads]


def write(writer):
    with scratch() as (work, processes):
        writer(work, processes)


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    for each in [*WRITERS, write_expected]:
        write(each)
