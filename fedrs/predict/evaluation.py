"""`fedrs evaluate`: a model's scores on a labelled archive, and what could not be scored."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedrs.output.progress import tracked
from fedrs.predict import resolution
from fedrs.predict.classifier import Classifier
from fedrs.predict.predictions import BATCH
from fedrs_common import config as configs
from fedrs_common.dataset import layout
from fedrs_common.errors import InputError, suggestion
from fedrs_common.imagery.decoding import UnreadableImageError
from fedrs_common.imagery.labels import catalogue
from fedrs_common.imagery.labels.items import Item
from fedrs_common.names import class_key, natural
from fedrs_common.tensors import Tensors
from fedrs_server.store.run_folder import RunFolder

FORMAT = 1


def evaluate(model: Classifier, model_path: Path, data: Path) -> dict[str, Any]:
    keys, archive = _class_keys(model, model_path), _test_set(data)
    listing = catalogue.listing(archive, keys)
    side = catalogue.held_out_side(listing.items)
    chosen = [item for item in listing.items if side is None or item.side == side]
    known = [replace(item, class_name=name) for item in chosen if (name := keys.get(class_key(item.class_name)))]
    unknown = Counter(item.class_name for item in chosen if class_key(item.class_name) not in keys)
    if not known:
        first = min(unknown)
        raise InputError(
            f"The model knows none of the classes of {archive}, such as {first!r}.{suggestion(first, model.classes)} "
            f"Name them as the model does: {', '.join(model.classes)}."
        )
    resolution.warn_of_other_ground(model, [item.files for item in known])
    counts, unreadable = _counted(model, known)
    if (metrics := model.task.metrics(counts)) is None:
        path, reason = unreadable[0]
        raise InputError(f"No image of {archive} can be read, such as {path}: {reason}. `fedrs inspect` names all.")
    return {
        "format": FORMAT,
        "model": str(model_path),
        "data": str(archive),
        "side": side,
        "accuracy": metrics.accuracy,
        "images": metrics.images,
        "classes": [score._asdict() for score in model.task.class_scores(metrics.details)],
        **metrics.details,
        "other_sides": len(listing.items) - len(chosen),
        "unknown_classes": {name: unknown[name] for name in sorted(unknown, key=natural)},
        "unreadable": [{"path": str(path), "reason": reason} for path, reason in unreadable],
        "skipped": [{"path": str(path), "reason": reason} for path, reason in listing.skipped],
    }


def _class_keys(model: Classifier, model_path: Path) -> dict[str, str]:
    """The class for the key of each accepted name. A model in its run folder has that run's aliases."""
    own = {class_key(name): name for name in model.classes}
    run = RunFolder(model_path if model_path.is_dir() else model_path.parent)
    if model_path not in (run.path, run.model) or not (run.config.exists() and run.summary.exists()):
        return own
    aliases = configs.load(run.config).data.class_keys
    return {key: name for key, name in aliases.items() if name in model.classes} | own


def _test_set(data: Path) -> Path:
    """Of a FedRS dataset, the set that gives a run its accuracy."""
    if not layout.is_dataset(data):
        return data
    unpacked = layout.spelled_out({"data": {"test_path": str(data)}})["data"]["test_path"]
    return next(iter(layout.test_sets(Path(unpacked)).values()))


def _counted(model: Classifier, items: Sequence[Item]) -> tuple[Tensors, list[tuple[Path, str]]]:
    """Return the task's counts, and the files that cannot be read. One batch is in memory at a time."""
    counts, unreadable = model.task.no_counts(), []
    for start in tracked(range(0, len(items), BATCH), "Scoring"):
        images, labels = [], []
        for item in items[start : start + BATCH]:
            assert item.path is not None
            try:
                images.append(model.read(*item.files))
            except UnreadableImageError as error:
                unreadable.append((item.path, error.reason))
            else:
                labels.append(model.classes.index(item.class_name))
        if images:
            model.task.count(counts, model.logits(images).cpu().numpy(), np.array(labels))
    return counts, unreadable
