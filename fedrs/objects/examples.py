"""One entry of a dataset, checked and put in the form that stations keep. Each complaint is a ValueError."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from fedrs_common.tasks import UNLABELLED
from fedrs_common.tensors import Array

MOST_CLASSES = 1000
_ROUNDING = 1e-3
_LABELS = {
    "classify": "one class's index",
    "multilabel": "a 0 or a 1 for each class",
    "segment": "a class's index for each pixel of the image",
}


def example(entry: object, task: str) -> tuple[Array, Array]:
    """Return rows, columns and bands, of uint8 if that loses nothing and else of uint16, and the label."""
    image, label = _pair(entry, "mask" if task == "segment" else "label")
    pixels = _pixels(image)
    return pixels, _label(label, task, pixels.shape[:2])


def _pair(entry: object, label_key: str) -> Sequence[Any]:
    if isinstance(entry, Mapping) and {"image", label_key} <= entry.keys():
        return entry["image"], entry[label_key]
    if isinstance(entry, tuple | list) and len(entry) == 2:
        return entry
    found = f"{type(entry).__name__} of {len(entry)}" if isinstance(entry, tuple | list) else type(entry).__name__
    raise ValueError(f"it is a {found}. Give a pair of an image and a label, or a dict with 'image' and {label_key!r}")


def _array(value: object) -> Array:
    if isinstance(value, torch.Tensor):
        return (value.float() if value.is_floating_point() else value).numpy(force=True)
    return np.asarray(value)


def _pixels(image: object) -> Array:
    if not isinstance(image, torch.Tensor | np.ndarray):
        raise ValueError(f"its image is a {type(image).__name__}. Make it a tensor, as torchvision's ToTensor does")
    values = _array(image)
    if values.ndim != 3 or not values.size:
        raise ValueError(f"its image has the shape {list(values.shape)}. Give one of bands, rows and columns")
    if values.shape[0] == values.shape[1] > values.shape[2]:
        raise ValueError(f"its image has the shape {list(values.shape)}, with the bands last. Add .permute(2, 0, 1)")
    if values.dtype.kind not in "fiub" or not np.isfinite(values).all():
        raise ValueError("its image holds NaN, infinity or no real numbers. Replace them, as with torch.nan_to_num")
    low, high = float(values.min()), float(values.max())
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        raise ValueError(
            f"its image has values from {low:.4g} to {high:.4g}, and must have them from 0 to 1. Divide by the top of "
            "their range, and clamp. Leave out Normalize, as fedrs normalises by data.mean and data.std"
        )
    pixels: Array = np.rint(values.transpose(1, 2, 0).astype(np.float32).clip(0, 1) * 65535).astype(np.uint16)
    return pixels if (pixels % 257).any() else (pixels // 257).astype(np.uint8)


def _label(label: object, task: str, sides: tuple[int, ...]) -> Array:
    values = _array(label)
    if values.dtype.kind not in "fiub" or not (np.isfinite(values) & (values == np.rint(values))).all():
        raise ValueError(f"its label is {label!r:.60}. Give {_LABELS[task]}, and any names in data.classes")
    values = values.squeeze().astype(np.int64)
    fitting = {(): "classify", (values.size,): "multilabel", sides: "segment"}.get(values.shape)
    if fitting != task:
        other = f", or set data.task = {fitting!r}" if fitting else ""
        raise ValueError(f"its label has the shape {list(values.shape)}. Give {_LABELS[task]}{other}")
    most = {"classify": MOST_CLASSES - 1, "multilabel": 1, "segment": UNLABELLED}[task]
    if (outside := values[(values < 0) | (values > most)]).size:
        unlabelled = f", where {UNLABELLED} is unlabelled" * (task == "segment")
        raise ValueError(f"its label holds {outside[0]}. Give {_LABELS[task]}, from 0 to {most}{unlabelled}")
    return values if task == "classify" else values.astype(np.uint8)
