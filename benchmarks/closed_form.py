"""fed3r on UC Merced: what rounding its statistics saves and costs, its calibration, and its class weights.

Usage: python -m benchmarks.closed_form UCM_FOLDER WORK_FOLDER [PRESET ...]

Features are kept in WORK_FOLDER, so each image is encoded once for each preset.
"""

import shutil
import sys
from itertools import groupby
from pathlib import Path

import numpy as np

from fedrs.simulation import simulator
from fedrs_common.config import layers
from fedrs_common.dataset.resolve import assemble, resolved
from fedrs_common.imagery.labels import catalogue

SEEDS = range(3)
STATISTICS = {
    "exact": ["algorithm.rounded=false"],
    "rounded": ["algorithm.rounded=true"],
    "rounded, masked": ["algorithm.rounded=true", "privacy.secure_aggregation=true"],
}
MOST, FEWEST, TESTED = 80, 4, 20


def run(preset, data, folder, settings, work):
    config = resolved(assemble(base=[layers.preset_layer(preset)], data=str(data), assignments=settings))
    return simulator.run(config, folder, device="cpu", threads=1, features_in=work / "features")


def variants(preset, data, settings, changes, work):
    """Yield the summary of a run with each change. They take over the first one's examples, to save reading them."""
    first, later = work / "first", work / "later"
    shutil.rmtree(first, ignore_errors=True)
    for change in changes:
        shutil.rmtree(later, ignore_errors=True)
        if first.exists():  # With no checkpoint it is a run that never finished a round, which the next replaces.
            results = shutil.ignore_patterns("checkpoint-*", "model.safetensors", "summary.json", "*.jsonl", "*.csv")
            shutil.copytree(first, later, ignore=results)
        yield run(preset, data, later if first.exists() else first, [*settings, *change], work)


def long_tail(ucm, seed, root):
    """From MOST down to FEWEST training images a class, in a seeded order of the classes, and an even test set."""
    shutil.rmtree(root, ignore_errors=True)
    rng, classes = np.random.default_rng(seed), groupby(catalogue.scan(ucm), lambda item: item.class_name)
    files = {name: [item.path for item in items] for name, items in classes}
    sizes = rng.permutation(np.geomspace(MOST, FEWEST, len(files)).round().astype(int))
    for (name, paths), size in zip(files.items(), sizes, strict=True):
        order = rng.permutation(len(paths))
        for side, chosen in (("train", order[:size]), ("test", order[-TESTED:])):
            (root / side / name).mkdir(parents=True)
            for index in chosen:
                shutil.copy(paths[index], root / side / name)
    return root / "train", root / "test"


def figures(summaries, key, scale=1, digits=1):
    values = [scale * summary[key] for summary in summaries]
    return f"{np.mean(values):.{digits}f} ({', '.join(f'{value:.{digits}f}' for value in values)})"


def rounding(preset, ucm, work):
    by_seed = [
        list(variants(preset, ucm, ["stations.partition=ds3", f"seed={seed}"], STATISTICS.values(), work))
        for seed in SEEDS
    ]
    print("| Preset | Statistics | Up, MB | Accuracy, % | Calibration error |")
    for name, summaries in zip(STATISTICS, zip(*by_seed, strict=True), strict=True):
        up = np.mean([summary["bytes"]["up"] for summary in summaries]) / 1e6
        scores = figures(summaries, "accuracy", 100), figures(summaries, "calibration_error", digits=3)
        print(f"| `{preset}` | {name} | {up:.2f} | {' | '.join(scores)} |", flush=True)


def class_weights(preset, ucm, work, powers=(0.0, 0.25, 0.5, 1.0)):
    by_seed = []
    for seed in SEEDS:
        train, test = long_tail(ucm, seed, work / "long-tail")
        changes = [[f"algorithm.balance={power}"] for power in powers]
        by_seed.append(list(variants(preset, train, [f"data.test_path={test}", f"seed={seed}"], changes, work)))
    print("| Preset | `balance` | Balanced accuracy, % |")
    for power, summaries in zip(powers, zip(*by_seed, strict=True), strict=True):
        print(f"| `{preset}` | {power:g} | {figures(summaries, 'balanced_accuracy', 100)} |", flush=True)


def main(ucm, work, *presets):
    for study in (rounding, class_weights):
        for preset in presets or ("accurate", "thin-link"):
            study(preset, Path(ucm), Path(work))


if __name__ == "__main__":
    main(*sys.argv[1:])
