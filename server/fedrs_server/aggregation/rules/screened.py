"""The mean of the stations that are not far from the rest, with no station's weight above a cap."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from fedrs_common.protocol.weighing import BUFFERS
from fedrs_common.tensors import Tensors, norm, prefixed
from fedrs_server.aggregation.rules import outliers, screened_sums
from fedrs_server.aggregation.rules.base import Aggregator, ClassCounts, Updates


class Screened(Aggregator):
    takes_statistics = True

    @property
    def wants_agreement(self) -> bool:
        """A personal model learns its own station's labels, right or wrong."""
        return not (self.algorithm.closed_form or self.algorithm.is_personal)

    def screen(self, updates: Updates, class_counts: ClassCounts) -> Mapping[int, str]:
        if self.algorithm.closed_form or updates.start is None:
            return {}
        weights, buffers = updates.start.state.weights, prefixed("buffer", updates.start.buffers)
        weighing, layer = self.encodings.weighing, self._last_layer(weights)
        lr = self.config.training.lr_in(updates.start.progress.round + 1)
        lengths, steps, heads, classes = {}, {}, {}, len(self.config.classes)
        counts = {s: np.array(own, np.float64) for s, own in class_counts.items() if _are_counts(own, classes)}
        for station, update in updates:
            multiples = weighing.multiples(update)
            if min(multiples.values()) <= 0:
                del update
                continue
            steps[station] = self.encodings.checks.sender(int(update["metric/images"])).steps[0]
            if self.algorithm.per_step:
                multiples[next(iter(multiples))] /= steps[station]
            lengths[station] = {group: _length(update, group, buffers) / times for group, times in multiples.items()}
            if layer and station in counts:
                group, times = next(iter(multiples.items()))
                weight, bias = (update[f"{group}{layer}.{part}"] / np.float64(times) for part in ("weight", "bias"))
                each_step = weight / (lr * steps[station])
                heads[station] = outliers.HeadChange.of(weights[f"{layer}.weight"], each_step, bias, counts[station])
            del update  # Or else it would be held while the next is decoded.
        found = outliers.too_long(lengths, steps, per_step=self.algorithm.counts_steps and not self.algorithm.per_step)
        held = {station: counts[station] for station in lengths if station in counts and station not in found}
        found |= outliers.disagreeing(updates.agreements, held)
        for test in (outliers.reversed_changes, partial(outliers.contradicting, agreements=updates.agreements)):
            found |= test({station: head for station, head in heads.items() if station not in found})
        # Each test trusts the majority of those before it, so together they could leave a minority.
        return dict(list(found.items())[: (len(lengths) - 1) // 2])

    def _last_layer(self, weights: Tensors) -> str | None:
        """Name the head's last layer, if its change is that of plain training on one label an image."""
        is_plain = self.encodings.weighing.is_declared and not self.algorithm.station_means
        if not is_plain or self.algorithm.is_personal or self.config.data.task != "classify":
            return None
        biases = sorted(name for name in weights if name.startswith("head.") and name.endswith(".bias"))
        return biases[-1].removesuffix(".bias") if biases else None

    def combine(self, updates: Updates) -> Tensors:
        if self.algorithm.closed_form:
            return screened_sums.combine(self.config, updates)
        weights: dict[int, float] = {}

        def weighed(station: int, update: Tensors) -> Tensors:
            weights[station] = self.encodings.weighing.weight(update)
            return update

        total = updates.total(weighed)
        caps = outliers.caps(weights)
        updates.capped = sorted(caps)
        if not caps:
            return total
        del total
        return updates.total(lambda s, update: self._cut(update, caps[s]) if s in caps else update)

    def _cut(self, update: Tensors, cap: float) -> Tensors:
        """Scale an update down to a weight of `cap`, as if its station had fewer images. Counts stay whole."""
        weight, of_one = self.encodings.weighing.weight(update), self.encodings.layouts.counts_of_one
        # A count that is the same for a station of one image does not depend on the images.
        constant = {f"count/{name}" for name, count in of_one.items() if update[f"count/{name}"] == count}
        factor = (math.ceil(cap) if weight.is_integer() and weight > 1 else cap) / weight
        for name, array in update.items():
            if not name.startswith((BUFFERS, "metric/")) and name not in constant:
                cut = array * factor
                update[name] = np.asarray(np.rint(cut) if array.dtype.kind == "i" else cut, array.dtype)
        return update


def _are_counts(declared: Sequence[int], classes: int) -> bool:
    return len(declared) == classes and sum(declared) > 0


def _length(update: Tensors, group: str, buffers: Tensors) -> float:
    """Buffers are sent whole, and so are measured from the model's."""
    names = [name for name in update if name.startswith(group)]
    return norm({name: update[name] - buffers[name] if group == BUFFERS else update[name] for name in names})
