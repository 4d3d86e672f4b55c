"""What the defaults of a solved head cost and gain: the rule `screened` among sound stations, and `balance`.

Usage: python -m benchmarks.defaults DATA_FOLDER TAGS_TABLE WORK_FOLDER [screened|balance]

DATA_FOLDER holds eurosat, ucm and dubai. TAGS_TABLE is that of benchmarks.multilabel. Features are kept in WORK_FOLDER,
and each seed deals or splits them anew.
"""

import functools
import logging
import sys
from pathlib import Path

import numpy as np
from sklearn import metrics

from benchmarks.closed_form import encoded
from benchmarks.land_cover import LEGEND, laid_out
from fedrs_common.dataset.resolve import assemble, resolved
from fedrs_common.solve import Statistics, screening, solve
from fedrs_server.aggregation.rules import screened_sums

SEEDS = range(10)
POWERS = (0, 0.25, 0.35, 0.5)
SMALL = "data.image_size=56"
TILES = [
    *("data.task=segment", "data.chip_size=448", "data.image_size=112", "stations.count=8"),
    *("stations.partition=folders", *(f'data.legend.{name}="{colour}"' for name, colour in LEGEND.items())),
]


class Archive:
    def __init__(self, data, work, *settings):
        config = resolved(assemble(data=str(data), assignments=settings))
        self.images, self.task = encoded(config, work)

    def sums(self, chosen):
        return Statistics.of([self.task.regression(self.images.rows[chosen], self.images.labels[chosen])])

    def scores(self, trained, tested, power):
        head = solve(self.sums(trained), balance=power)
        return self.images.labels[tested], self.images.rows[tested] @ head.weight.T + head.bias


def in_shares(*shares):
    return lambda images, rng: rng.choice(len(shares), images.size, p=shares)


def by_dirichlet(images, rng):
    """An image with several labels goes by one of them, drawn at random."""
    labels = images.labels
    labels = labels if labels.ndim == 1 else (labels * rng.random(labels.shape)).argmax(axis=1)
    shares = rng.dirichlet([0.1] * 10, labels.max() + 1)
    return np.array([rng.choice(10, p=shares[label]) for label in labels])


def a_tenth(images, rng):
    return rng.integers(-90, 10, images.size)


def by_tile(images, rng):
    return np.where(rng.random(images.size) < 0.8, images.stations, -1)


def screened(archives):
    federations = {
        "UCM, three stations with 90, 5 and 5%": ("ucm", in_shares(0.9, 0.05, 0.05)),
        "UCM, ten by Dirichlet(0.1)": ("ucm", by_dirichlet),
        "UCM, ten with about 21 scenes each": ("ucm", a_tenth),
        "UCM's 17 labels, ten by Dirichlet(0.1)": ("tags", by_dirichlet),
        "Dubai, a tile each": ("dubai", by_tile),
    }
    print("| Sound stations | Screened |")
    for name, (source, deal) in federations.items():
        archive, lost, stations = archives(source), 0, 0
        for seed in SEEDS:
            owners = deal(archive.images, np.random.default_rng(seed))
            sums = {int(station): archive.sums(owners == station) for station in np.unique(owners[owners >= 0])}
            found = screened_sums.faulty({station: screening.sketch(own) for station, own in sums.items()})
            lost, stations = lost + len(found), stations + len(sums)
        print(f"| {name} | {lost} of {stations} |", flush=True)


def split(labels, rng, most, fewest):
    """Hold out a fifth of each class, of sizes that fall evenly on a log scale."""
    sizes = rng.permutation(np.geomspace(most, fewest, labels.max() + 1).round().astype(int))
    kept = [rng.permutation(np.flatnonzero(labels == label))[:size] for label, size in enumerate(sizes)]
    return np.concatenate([own[len(own) // 5 :] for own in kept]), np.concatenate(
        [own[: len(own) // 5] for own in kept]
    )


def of_classes(true, logits):
    said = logits.argmax(axis=1)
    return metrics.accuracy_score(true, said), metrics.balanced_accuracy_score(true, said)


def of_tags(true, logits):
    return metrics.f1_score(true, logits > 0, average="micro"), metrics.f1_score(true, logits > 0, average="macro")


def balance(archives):
    cases = {
        "EuroSAT, 100 a class": ("eurosat", lambda labels, rng: split(labels, rng, 100, 100), of_classes),
        "EuroSAT, from 300 down to 5": ("eurosat", lambda labels, rng: split(labels, rng, 300, 5), of_classes),
        "UCM, from 100 down to 5": ("ucm", lambda labels, rng: split(labels, rng, 100, 5), of_classes),
        "UCM's 17 labels": ("tags", lambda labels, rng: np.split(rng.permutation(len(labels)), [1680]), of_tags),
    }
    print(f"| Images | {' | '.join(map(str, POWERS))} |")
    for name, (source, sides, figures) in cases.items():
        archive = archives(source)
        splits = [sides(archive.images.labels, np.random.default_rng(seed)) for seed in SEEDS]
        means = [100 * np.mean([figures(*archive.scores(*own, power)) for own in splits], axis=0) for power in POWERS]
        print(f"| {name} | {' | '.join(f'{one:.1f} / {other:.1f}' for one, other in means)} |", flush=True)


def main(data, tags, work, *studies):
    logging.disable(logging.WARNING)
    data, work = Path(data), Path(work)
    sources = {
        "ucm": (data / "ucm", SMALL),
        "eurosat": (data / "eurosat", SMALL, "data.limit_per_class=300"),
        "tags": (tags, SMALL, "data.task=multilabel"),
        "dubai": (laid_out(data / "dubai", work / "tiles"), *TILES),
    }
    archives = functools.cache(lambda name: Archive(sources[name][0], work / name, *sources[name][1:]))
    for study in (screened, balance):
        if study.__name__ in studies or not studies:
            study(archives)


if __name__ == "__main__":
    main(*sys.argv[1:])
