"""Tensors that could have any size, and in one update are far larger than in the rest of its cohort.

The limits leave room for a station that is large, is small or has another sensor. Anything nearer is for a rule.
"""

import math
from collections import defaultdict
from statistics import median_low
from typing import Self

import numpy as np

from fedrs_common.algorithms.fed3r import Fed3R
from fedrs_common.protocol.encodings import Encodings
from fedrs_common.protocol.possible import VARIANCE, checks_itself
from fedrs_common.tensors import Arrays, norm, prefixed, under, unflatten
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.progress import Profile

_MEAN = "running_mean"
_ANY_LAYER, _MOST_LAYERS = 1000, 20
"""Another sensor shows only in the first layer, as later ones get inputs that have been normalised."""
_FEWEST_LAYERS = 3
_EARLIER = -1
_CHANGE, _STATISTIC = 30, 1000


class Extremes:
    def __init__(self, encodings: Encodings, buffers: Arrays) -> None:
        """`buffers` are the model's. A station that takes few steps stays near them, however far the others go."""
        self._encodings = encodings
        self._model = _powers(buffers)
        self._layers: dict[int, dict[str, float]] = {}
        self._others: dict[int, dict[tuple[str, int], float]] = {}
        self._images: dict[int, int] = {}

    @classmethod
    def after(cls, encodings: Encodings, start: Checkpoint) -> Self:
        """A latecomer to a closed-form head may come alone, and is compared with the mean of those before it."""
        extremes, progress = cls(encodings, start.buffers), start.progress
        if isinstance(encodings.algorithm, Fed3R) and checks_itself(encodings.algorithm) and progress.last_counted:
            images = [progress.profiles.get(station, Profile()).train_images for station in progress.last_counted]
            mean = prefixed("statistic", start.state.private.get("sums", {})) / len(images)
            if mean:
                extremes.note(_EARLIER, mean, sum(images) // len(images))
        return extremes

    def note(self, station: int, update: Arrays, declared: int) -> None:
        self._layers[station] = _powers(under("buffer", update))
        self._images[station] = max(1, declared or int(update.get("metric/images", 0)))
        self._others[station] = self._sizes(update)

    def _sizes(self, update: Arrays) -> dict[tuple[str, int], float]:
        """By what to call each and its limit. The first change is for `max_update_norm` and the rules."""
        algorithm, weighing = self._encodings.algorithm, self._encodings.weighing
        is_checked, sizes = checks_itself(algorithm), dict[tuple[str, int], float]()
        if algorithm.closed_form or not is_checked:
            for kind in ("statistic", "count"):
                sizes |= {(f"{kind} {name!r}", _STATISTIC): norm({name: a}) for name, a in under(kind, update).items()}
        if not is_checked:
            changes, multiples = unflatten(under("change", update)), weighing.multiples(update)
            for name in list(weighing.carriers)[1:]:
                sizes[f"change {name!r}", _CHANGE] = norm(changes[name]) / (multiples[f"change/{name}/"] or 1)
        return sizes

    def found(self) -> dict[int, str]:
        """What is wrong with each station that has such a tensor."""
        if not self._layers:
            return {}
        usual_layers = {
            layer: max(self._model.get(layer, 0), median_low(own[layer] for own in self._layers.values()))
            for layer in next(iter(self._layers.values()))
        }
        usual = {
            key: median_low(own[key] for own in self._others.values()) for key in next(iter(self._others.values()))
        }
        usual_images, found = median_low(self._images.values()), {}
        for station, images in self._images.items():
            unlike = max(images / usual_images, usual_images / images)
            if why := _far_buffer(self._layers[station], usual_layers) or _far(self._others[station], usual, unlike):
                found[station] = why
        return found


def _powers(buffers: Arrays) -> dict[str, float]:
    """The mean square of each normalisation layer's inputs, and of any other buffer."""
    powers = defaultdict[str, float](float)
    for name, array in buffers.items():
        square = np.abs(array) if name.endswith(VARIANCE) else np.square(array, dtype=np.float64)
        layer = name.removesuffix(VARIANCE).removesuffix(_MEAN).rstrip(".")
        powers[layer] += float(square.sum(dtype=np.float64)) / max(1, array.size)
    return powers


def _far_buffer(own: dict[str, float], usual: dict[str, float]) -> str | None:
    times = {layer: own[layer] / usual[layer] for layer in own if usual[layer]}
    if len(times) >= _FEWEST_LAYERS and (typical := median_low(times.values())) > _MOST_LAYERS:
        return f"its buffers are {typical:,.0f} times as large as the cohort's, in most layers"
    worst = max(times, key=times.__getitem__, default=None)
    if worst is not None and times[worst] > _ANY_LAYER:
        return f"its buffers of {worst!r} are {times[worst]:.3g} times as large as the cohort's"
    return None


def _far(own: dict[tuple[str, int], float], usual: dict[tuple[str, int], float], unlike: float) -> str | None:
    """`unlike` is by how many times its images are more or fewer than is usual."""
    for (what, limit), size in own.items():
        room = math.sqrt(unlike) if limit == _CHANGE else unlike  # A gradient's noise, or a sum over images.
        if usual[what, limit] and (times := size / usual[what, limit]) > limit * room:
            return f"its {what} is {times:.3g} times as large as the cohort's"
    return None
