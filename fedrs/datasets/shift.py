"""How far apart the sources lie within each class: t-SNE of pretrained features, and its silhouette by source."""

import csv
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from sklearn.manifold import TSNE
from sklearn.metrics import silhouette_score

from fedrs.output.progress import tracked
from fedrs_common import outputs, seeds
from fedrs_common.config import Config
from fedrs_common.csv_files import as_text
from fedrs_common.dataset import sources
from fedrs_common.errors import InputError
from fedrs_common.features import cache, encoders
from fedrs_common.features.featurizer import Featurizer
from fedrs_common.features.sources import already_split
from fedrs_common.imagery.labels import catalogue
from fedrs_common.imagery.labels.items import Item
from fedrs_common.imagery.partition import Share
from fedrs_common.tensors import Array
from fedrs_common.training import initial_model
from fedrs_server.reports import charts
from fedrs_server.reports.charts import plotting

_FEWEST = 2
_COLUMNS = 4


@dataclass(frozen=True)
class Shift:
    class_name: str
    sources: Array
    points: Array
    silhouette: float
    """The silhouette of the points, as in the paper. Near 0 the sources mix, and near 1 they lie apart."""
    feature_silhouette: float


def measure(config: Config, per_source: int, scratch: Path, device: torch.device) -> list[Shift]:
    groups = defaultdict[str, dict[str, list[Item]]](lambda: defaultdict(list))
    items = catalogue.matched(catalogue.dealt_images(config), config, config.data.path, others_allowed=True)
    for index in seeds.generator(config.seed, "shift").permutation(len(items)):
        item = items[index]
        if len(group := groups[item.class_name][sources.of_image(Path(item.name).name)]) < per_source:
            group.append(item)
    start, shifts = initial_model.build(config), []
    encode = encoders.encoder(start.frozen or start.network.backbone, start.blueprint, device, config.model.precision)
    featurizer = Featurizer(start.blueprint, encode)
    for name in tracked([name for name in config.classes if len(groups[name]) > 1], "Encoding"):
        rows: dict[str, Array] = {}
        for source, group in sorted(groups[name].items()):
            encoded = cache.training_examples(already_split(Share(group), config), featurizer, scratch)
            if len(encoded) >= _FEWEST:
                rows[source] = encoded.inputs()
        if len(rows) > 1:
            shifts.append(_shift(name, rows, config.seed))
    if not shifts:
        raise InputError(
            f"No class of {config.data.path} has images from two sources. An image's source is the one that its "
            "file name begins with, as `fedrs partition` writes them."
        )
    return shifts


def _shift(name: str, rows: dict[str, Array], seed: int) -> Shift:
    stacked, owners = np.concatenate(list(rows.values())), np.repeat(list(rows), [len(r) for r in rows.values()])
    points = TSNE(perplexity=min(30, (len(stacked) - 1) / 3), random_state=seed % 2**32).fit_transform(stacked)
    return Shift(name, owners, points, *(float(silhouette_score(space, owners)) for space in (points, stacked)))


def write(shifts: list[Shift], out: Path) -> None:
    with outputs.replacing(out / "feature-shift.csv") as draft, draft.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["class", "sources", "images", "silhouette", "feature_silhouette"])
        for shift in shifts:
            scores = (f"{shift.silhouette:.3f}", f"{shift.feature_silhouette:.3f}")
            table.writerow([as_text(shift.class_name), len(set(shift.sources)), len(shift.points), *scores])
    names, rows = sorted({source for shift in shifts for source in shift.sources}), -(-len(shifts) // _COLUMNS)
    with plotting.figure(out / "feature-shift.png", 2.6 * _COLUMNS, 0.4 + 2.4 * rows) as figure:
        marks = {}
        for place, shift in enumerate(shifts, 1):
            axes = figure.add_subplot(rows, _COLUMNS, place, xticks=[], yticks=[])
            axes.set_title(f"{shift.class_name} ({shift.silhouette:.2f})")
            for source in sorted(set(shift.sources)):
                x, y = shift.points[shift.sources == source].T
                marks[source] = axes.scatter(x, y, 8, color=charts.colour(names.index(source)))
        figure.legend(marks.values(), marks, loc="outside lower center", ncols=len(names))
