"""What the checks and the screening of closed-form sums are worth.

Usage: python -m benchmarks.faulty_sums EUROSAT_FOLDER UCM_FOLDER WORK_FOLDER [impossible|screening]

Features are kept in WORK_FOLDER, so each image is encoded once.
"""

import logging
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import torch

from fedrs.simulation import faults
from fedrs.simulation.workers import prepare_workers
from fedrs_common.algorithms.base import Summand
from fedrs_common.credentials.authority import Authority
from fedrs_common.dataset.resolve import assemble, resolved
from fedrs_common.imagery import partition
from fedrs_common.protocol import layouts
from fedrs_common.tensors import Tensors, summed
from fedrs_common.training.site import LocalSite
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.tensors_pb2 import Chunk
from fedrs_server.aggregation.answers import StoredAnswers
from fedrs_server.aggregation.rules import screened_sums
from fedrs_server.fleet import Answers
from fedrs_server.run.evaluation import score_of
from fedrs_server.run.setup import prepare
from fedrs_server.store.run_folder import RunFolder
from tests.support import tampering
from tests.support.tampering import STATION, all_right, times, without

SEEDS = range(3)
PER_CLASS = 300
FROZEN = [
    "data.image_size=56",
    "model.name=dinov2-small",
    "model.frozen=true",
    "model.features=cls+mean",
    "training.algorithm=fed3r",
    "algorithm.balance=0",
    "aggregation.rule=mean",
]
CNN = ["model.name=cnn", "data.image_size=32", "training.rounds=8", "training.epochs=1", "training.lr=0.02"]
RESNET = [
    "model.name=resnet18",
    "model.pretrained=true",
    "data.image_size=32",
    "training.rounds=1",
    "training.epochs=1",
]
ROWS = [
    ([*CNN, "training.max_update_norm=5"], "count/", {"A count times a million": times("count/images", 10**6)}),
    ([*CNN, "training.algorithm=scaffold"], "count/", {"A control times 100": times("change/control/", 100)}),
    (CNN, "confusion", {"A false confusion matrix": all_right}),
    (
        FROZEN,
        "gram",
        {
            "A Gram matrix times 0.9": times("gram", 0.9),
            "A zero Gram matrix": times("gram", 0),
            "Negative counts": times("classes", -1),
        },
    ),
    (RESNET, "count/", {"A negative variance": times("running_var", -1)}),
]
KINDS = ("swapped-labels", "shuffled-labels", "scaled", "reversed")
NOISY = "noisy-images"


def accuracy(runs):
    return f"{100 * fmean(run['accuracy'] for run in runs):.1f}"


def some_of(source, work, per_class=PER_CLASS):
    root = work / f"eurosat-{per_class}"
    for folder in () if root.exists() else source.iterdir():
        (root / folder.name).mkdir(parents=True)
        for file in sorted(folder.iterdir())[:per_class]:
            shutil.copy(file, root / folder.name)
    return root


def impossible(eurosat, ucm, work):
    data = some_of(eurosat, work, 100)

    def run(settings, seed, fault):
        shutil.rmtree(work / "run", ignore_errors=True)
        usual = ["stations.count=5", "stations.partition=dirichlet", f"seed={seed}"]
        config = resolved(assemble(data=str(data), assignments=[*usual, *settings]))
        return tampering.run(config, work / "run", fault, features_in=work / "features")

    print("| One station of five sends | Accuracy, % | Without it | Named |")
    for settings, part, tampered in ROWS:
        alone = accuracy([run(settings, seed, without(part)) for seed in SEEDS])
        for name, fault in tampered.items():
            runs = [run(settings, seed, fault) for seed in SEEDS]
            named = sum(list(summary["faults"]) == [str(STATION)] for summary in runs)
            print(f"| {name} | {accuracy(runs)} | {alone} | {named} of {len(runs)} |", flush=True)


class Federation:
    """Its stations' features, read once. Each fault and rule then costs one solve, and no run of its own."""

    def __init__(self, data, settings, work):
        self.config = resolved(assemble(data=str(data), assignments=[*FROZEN, *settings]))
        shutil.rmtree(work / "run", ignore_errors=True)
        folder, cpu = RunFolder(work / "run"), torch.device("cpu")
        with folder.claimed(self.config) as run:
            self.setup, self.start = prepare(run, folder, cpu, work / "features")
            self.workers = prepare_workers(self.setup, partition.deal(self.config), Authority.create(), cpu, len)
        self.sound = {worker.station: _sums(worker) for worker in self.workers}

    def solved(self, updates, rule):
        """The accuracy, and the stations that were screened."""
        algorithm, setup = self.setup.encodings.algorithm, self.setup
        spools = {station: Spool(setup.folder.spool / "none", Chunk) for station in updates}
        stored = StoredAnswers(Answers(spools), lambda station, _: updates[station])
        total = screened_sums.combine(self.config, stored) if rule == "screened" else summed(updates.values())
        head = algorithm.update(self.start.state, Summand.from_arrays(total)).weights
        if setup.test_sets:
            scores = setup.test_sets.score(head)
        else:
            scores = summed(layouts.scores(*w.setup.learner.score(w.examples.held_out, head)) for w in self.workers)
        return {"accuracy": score_of(setup.plan.blueprint.task, 1, scores, []).accuracy, "screened": set(stored.absent)}

    def with_fault(self, kind):
        """The sums of the faulty stations."""
        config = self.config.changed("faults", kind=kind)
        return {s: _sums(faults.of(config, s).worker(self.workers[s])) for s in faults.faulty_stations(config)}


def _sums(worker):
    examples = worker.examples.train
    site = LocalSite(worker.setup.learner, examples, len(examples), 0, Tensors(), Summand(), lambda: None)
    return worker.setup.algorithm.contribute(None, {}, site).to_arrays()


def compare(title, data, settings, kinds, work):
    """`data` gives a folder for a seed."""
    runs = defaultdict(list)
    for seed in SEEDS:
        federation = Federation(data(seed), [*settings, f"seed={seed}"], work)
        sound, wrong = federation.sound, {kind: federation.with_fault(kind) for kind in kinds}
        if NOISY in kinds:
            federation = Federation(data(seed), [*settings, f"seed={seed}", f"faults.kind={NOISY}"], work)
            wrong[NOISY] = {station: federation.sound[station] for station in wrong[NOISY]}
        for kind, faulty in {"none": {}, **wrong}.items():
            for rule in ("mean", "screened"):
                runs[kind, rule].append(federation.solved(sound | faulty, rule) | {"faulty": set(faulty)})
        runs["alone"].append(federation.solved({s: sound[s] for s in sound.keys() - faulty.keys()}, "mean"))
    for kind in ("none", *kinds):
        screened = runs[kind, "screened"]
        scores = [runs[kind, "mean"], screened, runs["none", "mean"] if kind == "none" else runs["alone"]]
        found, faulty, others = (
            sum(len(choose(run["screened"], run["faulty"])) for run in screened)
            for choose in (set.intersection, lambda _, faulty: faulty, set.difference)
        )
        cells = [title, kind, *(accuracy(each) for each in scores), f"{found} of {faulty}", others]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def screening(eurosat, ucm, work):
    def some(seed):
        return some_of(eurosat, work)

    def fedrs(seed):
        folder, sources = work / f"fedrs-seed-{seed}", [f"--source=EuroSAT={some(seed)}", f"--source=UCM={ucm}"]
        if not folder.exists():
            command = [sys.executable, "-m", "fedrs", "partition", *sources, f"--seed={seed}", f"--out={folder}"]
            subprocess.run(command, check=True, capture_output=True)
        return folder

    print("| Stations | Fault | `mean` | `screened` | Sound ones alone | Faulty ones screened | Sound ones screened |")
    compare("Dirichlet(0.5)", some, ["stations.count=20", "stations.partition=dirichlet"], [*KINDS, NOISY], work)
    compare("DS3", some, ["stations.count=10", "stations.partition=ds3"], KINDS, work)
    compare("FedRS", fedrs, ["data.split=NIID-1"], KINDS, work)


def main(eurosat, ucm, work, *studies):
    logging.disable(logging.WARNING)
    for study in (screening, impossible):
        if study.__name__ in studies or not studies:
            study(Path(eurosat), Path(ucm), Path(work))


if __name__ == "__main__":
    main(*sys.argv[1:])
