"""fed3r's tuned ridge beside the best of a fixed grid, from 5 to 100 training images a class.

Usage: python -m benchmarks.ridge EUROSAT_FOLDER UCM_FOLDER WORK_FOLDER

Features are kept in WORK_FOLDER. Each seed draws its training images from a pool, and tests on the rest of the pool.
"""

import sys
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from fedrs_common.dataset.resolve import assemble, resolved
from fedrs_common.features import encoders
from fedrs_common.features.cache import training_examples
from fedrs_common.features.featurizer import Featurizer
from fedrs_common.features.sources import already_split
from fedrs_common.imagery.labels import catalogue
from fedrs_common.imagery.partition import Share
from fedrs_common.models import network
from fedrs_common.solve import Statistics, ridge
from fedrs_common.training import initial_model

SIZES, SEEDS = (5, 10, 15, 20, 40, 60, 100), range(3)
GRID = (0.001, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0)
ENCODERS = {
    "ResNet-18": ["model.name=resnet18", "model.pretrained=true", "model.frozen=true", "data.image_size=64"],
    "MAE": ["model.name=mae", "model.features=cls+mean", "patches.mask_ratio=0.8"],
}
# Encoder, dataset, and images a class in the pool.
POOLS = [("ResNet-18", "EuroSAT", 400), ("ResNet-18", "UCM", 100), ("MAE", "UCM", 100), ("MAE", "EuroSAT", 200)]


def encode(encoder, source, per_class, cache):
    config = resolved(assemble(data=source, assignments=ENCODERS[encoder]))
    classes = groupby(catalogue.scan(Path(source)), lambda item: item.class_name)
    share = Share([item for _, items in classes for item in islice(items, per_class)])
    start = initial_model.build(config)
    backbone = encoders.encoder(start.frozen, start.blueprint, network.choose_device("cpu", threads=1))
    return training_examples(already_split(share, config), Featurizer(start.blueprint, backbone), cache)


def accuracies(rows, labels, size, seed):
    """Return the chosen ridge, and the accuracy in percent with it and then with each ridge of the grid."""
    rng, classes = np.random.default_rng(seed), np.unique(labels)
    train = np.concatenate([rng.permutation(np.flatnonzero(labels == label))[:size] for label in classes])
    test = np.setdiff1d(np.arange(len(labels)), train)
    regression = ridge.standardise(Statistics.of([(rows[train], np.eye(len(classes))[labels[train]])]))
    chosen = ridge.choose(regression)
    heads = [ridge.coefficients(regression, strength) for strength in (chosen, *GRID)]
    guesses = [(rows[test] @ weight.T + bias).argmax(axis=1) for weight, bias in heads]
    return chosen, [100 * np.mean(guess == labels[test]) for guess in guesses]


def main(eurosat, ucm, work):
    sources = {"EuroSAT": eurosat, "UCM": ucm}
    print("| Features | Images a class | Tuned ridge | Accuracy, % | Best of the grid | Accuracy, % | Difference |")
    for encoder, dataset, per_class in POOLS:
        cache = Path(work, f"{encoder}-{dataset}", str(per_class))
        pool = encode(encoder, sources[dataset], per_class, cache)
        rows = pool.inputs().astype(np.float64)
        for size in (size for size in SIZES if size < per_class):
            chosen, scores = zip(*(accuracies(rows, pool.labels, size, seed) for seed in SEEDS), strict=True)
            tuned, *fixed = np.mean(scores, axis=0)
            print(
                f"| {encoder}, {dataset} | {size} | {np.median(chosen):.2g} | {tuned:.1f} "
                f"| {GRID[np.argmax(fixed)]:g} | {max(fixed):.1f} | {tuned - max(fixed):+.1f} |"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
