"""A sum of answers that the coordinator can see one by one."""

from collections.abc import Mapping

import numpy as np

from fedrs_common.algorithms.base import Summand
from fedrs_common.protocol.encodings import Encodings
from fedrs_common.protocol.layouts import BOUNDED, CALIBRATION
from fedrs_common.tensors import Layout, Tensors, norm, summed, zeros
from fedrs_common.wire import chunks
from fedrs_common.wire.codecs import CHANGES
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.coordinator_pb2 import PHASE_TRAIN, Phase
from fedrs_proto.v1.tensors_pb2 import Chunk
from fedrs_server.aggregation.answers import StoredAnswers, require_possible
from fedrs_server.aggregation.rules import Aggregator
from fedrs_server.aggregation.summation import Request, Sum
from fedrs_server.fleet import Answers, Fleet, ask


class PlainSummation:
    smallest = 1

    def __init__(self, encodings: Encodings, rule: Aggregator) -> None:
        self._encodings = encodings
        self._config = encodings.config
        self._rule = rule

    def quorum(self, cohort: int) -> int:
        return self._config.stations.fewest_updates

    def sealed_round(self) -> int:
        return 0

    def sum(self, fleet: Fleet, request: Request) -> Sum:
        phase = request.common.phase
        arrived = ask(fleet, request.tasks, self.size_limit(phase), request.enough, patient=request.patient)
        answers = StoredAnswers(arrived, lambda _, spool: self.decode(phase, spool))
        total = self._rule.combine(answers) if phase == PHASE_TRAIN else summed(answer for _, answer in answers)
        answers.report(fleet, request.tasks, self._config.disclosure)
        return Sum(total, answers.stations, answers.absent)

    def size_limit(self, phase: Phase.ValueType) -> int:
        return chunks.size_limit(self._encodings.answer(phase).layout)

    def weighted(self, updates: Mapping[int, Spool[Chunk]], weights: Mapping[int, float]) -> Sum:
        """Combine updates that have arrived already, with each one's changes multiplied by its weight."""

        def scaled(station: int, spool: Spool[Chunk]) -> Tensors:
            update = self.decode(PHASE_TRAIN, spool)
            update.update({name: update[name] * weights[station] for name in update if name.startswith(CHANGES)})
            return update

        answers = StoredAnswers(Answers(dict(updates)), scaled)
        return Sum(self._rule.combine(answers), answers.stations, answers.absent)

    def decode(self, phase: Phase.ValueType, spool: Spool[Chunk]) -> Tensors:
        codec = self._encodings.answer(phase)
        answer = require_possible(self._encodings.unpacked(codec.expand(_decoded(spool, codec.layout))))
        return self._bounded(answer) if BOUNDED in answer else answer

    def _bounded(self, update: Tensors) -> Tensors:
        """An honest station has bounded its own change. This holds the others to it, allowing for the codec's error."""
        compression, summand = self._config.compression, Summand.from_arrays(update)
        slack = {"quantized": 1 + compression.up_step / 2, "topk": 1 / compression.keep}.get(compression.codec, 1.01)
        allowed = (self._config.training.max_update_norm or 0) * slack * self._encodings.algorithm.weight(summand)
        length = norm(next(iter(summand.changes.values()), {}))
        if length > allowed:
            update.update({name: update[name] * (allowed / length) for name in update if name.startswith(CHANGES)})
            update[BOUNDED] = np.asarray(1)
        return update


def _decoded(spool: Spool[Chunk], layout: Layout) -> Tensors:
    """A station of release 1 scores without the sums for calibration, and so adds nothing to them."""
    optional = {name: spec for name, spec in layout.items() if name.startswith(CALIBRATION)}
    if not optional or any(piece.name in optional for chunk in spool.read() for piece in chunk.slices):
        return chunks.decode(spool.read(), layout)
    required = {name: spec for name, spec in layout.items() if name not in optional}
    return Tensors({**chunks.decode(spool.read(), required), **zeros(optional)})
