"""Whether a coordinator can tell which of some candidate images the stations hold.

Usage: python -m benchmarks.membership EUROSAT_FOLDER WORK_FOLDER

Three stations of a standing federation get twelve lots of 250 images, over ten editions. The test has all the
statistics that the coordinator ever kept, and 6,000 candidates with their true labels. It even knows which lot each
would be in.
"""

import logging
import shutil
import sys
from pathlib import Path

import numpy as np

from benchmarks.noise import LEAN, featurizer_of
from fedrs.simulation import simulator
from fedrs_common.dataset.resolve import assemble, resolved
from fedrs_common.features import sources
from fedrs_common.features.cache import training_examples
from fedrs_common.imagery import partition
from fedrs_common.solve import triangle
from fedrs_common.tensors import summed, under
from fedrs_server.store.run_folder import RunFolder

STATIONS, LOTS, A_CLASS, FALSE_ALARMS = 3, 12, 25, 0.01
SIZE = "data.image_size=64"


def candidates(eurosat, work):
    """Return the files, their features, their labels, their lots, and whether each is a member."""
    config = resolved(
        assemble(data=str(eurosat), assignments=[SIZE, LEAN, "data.limit_per_class=1000", "stations.count=1"])
    )
    (share,) = partition.deal(config)
    items, rng = share.train, np.random.default_rng(0)
    source = sources.already_split(partition.Share(items), config)
    examples = training_examples(source, featurizer_of(config, work), work / "candidates")
    of_classes = [rng.permutation(np.flatnonzero(examples.labels == label)) for label in range(len(config.classes))]
    chosen = np.concatenate([own[: 2 * LOTS * A_CLASS] for own in of_classes])
    places = np.arange(len(chosen)) % (2 * LOTS * A_CLASS)
    rows = examples.inputs()[chosen].astype(np.float64)
    return [items[at].path for at in chosen], rows, examples.labels[chosen], places // (2 * A_CLASS), places % 2 == 0


def lots_as_seen(files, lots, members, work, name, *settings):
    """Run the editions, and return what each lot changed in the coordinator's statistics of its station."""
    data, out, seen, before = work / name / "stations", work / name / "run", [], {}
    shutil.rmtree(work / name, ignore_errors=True)
    for file in files[:: 2 * A_CLASS]:  # A test set, so that every image of a station is trained on.
        _link(file, work / name / "test")
    common = [SIZE, LEAN, f"stations.count={STATIONS}", "stations.partition=folders", "stations.schedule=standing"]
    for lot in range(LOTS):
        for at in np.flatnonzero(members & (lots == lot)):
            _link(files[at], data / str(lot % STATIONS))
        if lot < STATIONS - 1:
            continue
        config = assemble(data=str(data), assignments=[*common, f"data.test_path={work / name / 'test'}", *settings])
        summary = simulator.run(resolved(config), out, features_in=work / "features")
        kept = RunFolder(out).kept
        for station in range(STATIONS) if not seen else [lot % STATIONS]:
            now = under("statistic", kept.read(kept.of(station)))
            seen.append(now - before.get(station, now.zeros()))
            before[station] = now
    assert summary["rounds"] == LOTS - STATIONS + 1
    return seen


def _link(file, folder):
    (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
    (folder / file.parent.name / file.name).symlink_to(file.resolve())


def fitted_weights(rows, gram, *ridges):
    """Fit a weight for each candidate to a Gram matrix, by solving (Z Z')² s = diag(Z G Z') about an even chance."""
    products, even = np.square(rows @ rows.T), rows.T @ rows
    fits = ((rows @ (gram * np.vdot(even, even) / np.vdot(gram, even) - even)) * rows).sum(axis=1)
    return [np.linalg.solve(products + ridge * np.diag(products.diagonal()), fits) for ridge in ridges]


def against_exact(rows, labels, statistics):
    return fitted_weights(rows, triangle.to_matrix(statistics["gram"], rows.shape[1]), 0)


def against_noisy(rows, labels, statistics):
    """Return the weights from the scatter, those from the classes' means, and the two together."""
    means = np.array([rows[labels == label].mean(axis=0) for label in np.unique(labels)])
    offsets = rows - means[labels]
    lengths = np.linalg.norm(offsets, axis=1, keepdims=True)
    by_scatter = fitted_weights(offsets / lengths, triangle.to_matrix(statistics["scatter"], rows.shape[1]), 0, 1, 10)
    weights = statistics["weights"][:, None]
    noise = np.mean(statistics["variances"] / weights.ravel() ** 2)
    covariance = np.cov(offsets.T) * len(means) / len(rows) + noise * np.eye(rows.shape[1])
    shifts = np.linalg.solve(covariance, (statistics["class_sums"] / weights - means).T).T
    by_means = (offsets / lengths * shifts[labels]).sum(axis=1)
    return [*by_scatter, by_means, *(own / own.std() + by_means / by_means.std() for own in by_scatter)]


def found(test, rows, labels, members, groups):
    """Return the share of the members that the best of the test's scores finds. A group is tested by itself."""
    scores = [np.array(test(rows[chosen], labels[chosen], statistics)) for chosen, statistics in groups]
    scores = np.hstack([(own - own.mean(axis=1, keepdims=True)) / own.std(axis=1, keepdims=True) for own in scores])
    truth = np.concatenate([members[chosen] for chosen, _ in groups])
    return max((own[truth] > np.quantile(own[~truth], 1 - FALSE_ALARMS)).mean() for own in scores)


def main(eurosat, work):
    logging.disable(logging.WARNING)
    work = Path(work)
    files, rows, labels, lots, members = candidates(eurosat, work)
    print("| Statistics | First edition | Sum of the tenth | Each lot, from all ten |")
    cases = ("Exact", against_exact, "algorithm.rounded=true"), ("Epsilon 8", against_noisy, "privacy.epsilon=8")
    for name, test, setting in cases:
        seen = lots_as_seen(files, lots, members, work, name.lower().replace(" ", "-"), setting)
        each = [(lots == lot, statistics) for lot, statistics in enumerate(seen)]
        views = each[:STATIONS], [(lots >= 0, summed(seen))], each
        shares = (f"{found(test, rows, labels, members, view):.1%}" for view in views)
        print(f"| {name} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
