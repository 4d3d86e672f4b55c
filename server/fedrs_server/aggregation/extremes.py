"""Tensors that could have any size, and in one update are far larger than in the rest of its cohort.

The limits leave room for a station that is large, is small or has another sensor. Anything nearer is for a rule.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np

from fedrs_common.errors import FedrsError, ImpossibleError
from fedrs_common.protocol.answer_checks import VARIANCE, checks_its_survey, checks_its_update
from fedrs_common.protocol.encodings import Encodings
from fedrs_common.tensors import Arrays, Tensors, flatten, norm, under
from fedrs_common.wire.chunks import OutOfRangeError
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.progress import Profile

_MEAN = "running_mean"
_ANY_LAYER, _MOST_LAYERS = 1000, 20
"""Another sensor shows only in the first layer, as later ones get inputs that have been normalised."""
_FEWEST_LAYERS = 3
_EARLIER = -1


class _Limit(NamedTuple):
    times: float
    """How many times the cohort's median a size may be."""
    growth: float
    """The limit widens by this power of how many times a station's data are more or fewer than is usual."""
    error: type[FedrsError]


_FIRST_CHANGE = _Limit(1000, 1, OutOfRangeError)  # Training that diverges gives such a change too.
_FURTHER_CHANGE = _Limit(30, 0.5, ImpossibleError)  # It may hold a gradient's noise.
_SUM = _Limit(1000, 1, ImpossibleError)


class _Size(NamedTuple):
    value: float
    limit: _Limit
    ordinary: float
    """A value up to this always passes, since the cohort's may happen to be near zero."""


class _Measures(NamedTuple):
    images: int
    labels: int
    """The station's labels: one for each image, several for each, or one for each labelled pixel."""
    layers: dict[str, float]
    sizes: dict[str, _Size]
    """The sizes of its changes and sums, by what a message calls each."""


class Extremes:
    def __init__(self, encodings: Encodings, start: Checkpoint | None = None) -> None:
        self._encodings = encodings
        # A station that takes few steps stays near the model's buffers, however far the others go.
        self._model_layers = _powers(start.buffers if start else {})
        self._weights_length = _length(start.state.weights if start else {})
        self._shared_length = _length(flatten(start.state.shared) if start else {})
        self._round = start.progress.round + 1 if start else 1
        self._measures: dict[int, _Measures] = {}

    def note_mean(self, total: Tensors, declared: Sequence[Profile]) -> None:
        """Count the mean of a total as one more member of the cohort."""
        images = sum(said.train_images for said in declared) // len(declared)
        labels = sum(sum(said.class_counts) for said in declared) // len(declared)
        self.note(_EARLIER, total / len(declared), Profile(train_images=images, class_counts=(labels,)))

    def note(self, station: int, update: Arrays, declared: Profile) -> None:
        algorithm, (images, labels) = self._encodings.algorithm, _amounts(update, declared)
        sizes = self._changes(update)
        if algorithm.closed_form or not checks_its_update(algorithm):
            sizes |= _sums(update, max(images, labels))
        self._measures[station] = _Measures(images, labels, _powers(under("buffer", update)), sizes)

    def note_survey(self, station: int, survey: Arrays, declared: Profile) -> None:
        if not checks_its_survey(self._encodings.algorithm):
            images, labels = _amounts(survey, declared)
            self._measures[station] = _Measures(images, labels, {}, _sums(survey, max(images, labels)))

    def _changes(self, update: Arrays) -> dict[str, _Size]:
        algorithm, weighing = self._encodings.algorithm, self._encodings.weighing
        if not weighing.changes:
            return {}
        multiples = weighing.multiples(update)

        def own_length(name: str) -> float:
            return _length(under(f"change/{name}", update)) / (multiples[f"change/{name}/"] or 1)

        def limit(name: str, usual: _Limit) -> _Limit:
            """A change whose weight is unclear may have been multiplied by its station's images."""
            return usual._replace(growth=usual.growth + 1) if name in weighing.unclear else usual

        first, *further = weighing.changes
        length = own_length(first)
        sizes = {f"change {first!r}": _Size(length, limit(first, _FIRST_CHANGE), self._weights_length)}
        if checks_its_update(algorithm):
            return sizes
        # A newcomer sends all of what it will remember, such as a control, and the others only what is new in theirs.
        ordinary = self._longest_control(length) if algorithm.remembers else 0.0
        for name in further:
            sizes[f"change {name!r}"] = _Size(own_length(name), limit(name, _FURTHER_CHANGE), ordinary)
        return sizes

    def _longest_control(self, change: float) -> float:
        """A control may be the sum of a round's gradients, as SCAFFOLD's is."""
        gradients = change / self._encodings.config.training.lr_in(self._round)
        return 2 * (gradients + self._shared_length)

    def found(self) -> dict[int, FedrsError]:
        """Return what is wrong with each station whose answer has an extreme tensor."""
        if not self._measures:
            return {}
        usual = self._usual(list(self._measures.values()))
        errors = {station: _error_in(own, usual) for station, own in self._measures.items()}
        return {station: error for station, error in errors.items() if error}

    def _usual(self, cohort: Sequence[_Measures]) -> _Measures:
        layers = {
            layer: max(self._model_layers.get(layer, 0), median_low(own.layers[layer] for own in cohort))
            for layer in cohort[0].layers
        }
        sizes = {what: median_low(own.sizes[what] for own in cohort) for what in cohort[0].sizes}
        images, labels = median_low(own.images for own in cohort), median_low(own.labels for own in cohort)
        return _Measures(images, labels, layers, sizes)


def _amounts(answer: Arrays, declared: Profile) -> tuple[int, int]:
    images = max(1, declared.train_images or int(answer.get("metric/images", 0)))
    return images, sum(declared.class_counts) or images


def _sums(answer: Arrays, ordinary: float) -> dict[str, _Size]:
    return {
        f"{kind} {name!r}": _Size(norm({name: array}), _SUM, ordinary)
        for kind in ("statistic", "count")
        for name, array in under(kind, answer).items()
    }


def _error_in(own: _Measures, usual: _Measures) -> FedrsError | None:
    if why := _far_buffer(own.layers, usual.layers):
        return ImpossibleError(why)
    ratios = (own.images / usual.images, own.labels / usual.labels)
    unlike = max(*ratios, 1 / min(ratios))
    for what, (value, limit, ordinary) in own.sizes.items():
        if value <= ordinary or not usual.sizes[what].value:
            continue
        if (times := value / usual.sizes[what].value) > limit.times * unlike**limit.growth:
            return limit.error(f"its {what} is {times:.3g} times as large as the cohort's")
    return None


def _length(arrays: Arrays) -> float:
    """Return the length in the arrays' own precision, which is enough here and many times faster than `norm`."""
    return math.sqrt(sum(float(np.vdot(array, array)) for array in arrays.values()))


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
