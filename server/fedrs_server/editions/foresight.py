"""Foreseeing that a model would be useless, before any station is asked for statistics."""

from collections.abc import Collection
from itertools import combinations
from math import sqrt

import numpy as np

from fedrs_common import coarse
from fedrs_common.config import Config
from fedrs_common.errors import quoted
from fedrs_common.privacy import costs
from fedrs_common.privacy.graph import SMALLEST_SUM, fewest_honest
from fedrs_common.solve.noisy import strength
from fedrs_server.run.failures import RunFailedError
from fedrs_server.store.progress import Profile


def shortfall(config: Config, heard: Collection[Profile], stations: int) -> RunFailedError | None:
    """Say why a model would be useless, if so. Of so many stations, those not yet heard count as the others."""
    if not config.noised or not heard:
        return None
    masked, classes = config.privacy.secure_aggregation, len(config.classes)
    found = _strength(config, heard, stations, masked=masked)
    if found >= strength.LEAST:
        return None
    samples = sum(said.train_images for said in heard) * stations / len(heard)
    times = strength.LEAST / max(found, 1e-9)
    needed = f"about {times:.2g} times as many labelled samples" if samples >= 5 * classes else "far more labels"
    can_mask = stations >= SMALLEST_SUM and _strength(config, heard, stations, masked=True) >= strength.LEAST
    masks = "masks, under which the stations share the noise (privacy.secure_aggregation = true)"
    choices = [
        needed,
        *([] if masked else [masks if can_mask else f"{masks}, which are not enough alone"]),
        "a higher privacy.epsilon, with --max-epsilon at each station",
        "or exact statistics, with privacy.exact = true and --allow-exact at each station",
    ]
    return RunFailedError(
        f"The stations have about {samples:,.0f} training samples of {classes} classes, which is too few for "
        f"privacy.epsilon = {config.privacy.epsilon:g}: the noise would drown the model. No statistics were asked for. "
        f"The choices are: {'; '.join(choices)}."
    )


def confusion(config: Config, heard: Collection[Profile]) -> RunFailedError | None:
    if not (pair := confused(config, heard)):
        return None
    return RunFailedError(
        f"No station's labels tell {pair}, so no model could. No statistics were asked for. Make them one class, or "
        "add a station that has labelled one of them by itself."
    )


def confused(config: Config, heard: Collection[Profile]) -> str | None:
    """Name two classes that coarse labels join, and that none of these stations tells apart."""
    for one, other in (pair for said in heard for group in said.groups for pair in combinations(group, 2)):
        if not any(_tells_apart(said, config.classes, one, other) for said in heard):
            return f"{quoted(one)} from {quoted(other)}"
    return None


def _tells_apart(said: Profile, classes: list[str], one: str, other: str) -> bool:
    first, second = coarse.firsts(said.groups, classes)[[classes.index(one), classes.index(other)]]
    return first != second and (not said.class_counts or any(said.class_counts[place] for place in (first, second)))


def _strength(config: Config, heard: Collection[Profile], stations: int, *, masked: bool) -> float:
    cost, classes = costs.of_sample(config.privacy), len(config.classes)
    count_noise = sqrt(2) * strength.deviation(costs.COUNT * cost)
    samples = np.array([said.train_images for said in heard], float)
    if masked:
        cohort = min(config.stations.cohort, stations)
        return strength.of_shared_noise(samples.mean() * stations, stations / fewest_honest(cohort), classes, cost)
    alike = sqrt(max(0.0, np.square(samples).mean() - count_noise**2))
    found = strength.of_batches([alike] * stations, classes, cost)
    # A class that one station holds has only that station's noise.
    if counts := [said.class_counts for said in heard if said.class_counts]:
        largest = float(np.median(np.max(counts, axis=0))) - 2 * count_noise
        return max(found, largest / strength.deviation(cost))
    return found
