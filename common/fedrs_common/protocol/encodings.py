"""Which encoding each transfer of a run has. Both sides work it out from the plan, so none is negotiated."""

import math
from dataclasses import dataclass

import numpy as np

from fedrs_common.algorithms.base import PACKED, Algorithm, Summand
from fedrs_common.config import Config
from fedrs_common.config.sections import Compression
from fedrs_common.privacy.residues import WithResidues
from fedrs_common.privacy.ring import Ring
from fedrs_common.protocol.layouts import Layouts
from fedrs_common.tensors import Tensors
from fedrs_common.wire import codecs
from fedrs_common.wire.codecs import Codec
from fedrs_proto.v1.coordinator_pb2 import Phase
from fedrs_proto.v1.secure_pb2 import Terms

# The room that a ring leaves for noise added at stations, in its standard deviations.
_NOISE_ROOM = 8


@dataclass(frozen=True)
class Encodings:
    config: Config
    algorithm: Algorithm
    layouts: Layouts

    @property
    def compress(self) -> bool:
        return self.config.compression.codec != "none"

    @property
    def _gentle(self) -> bool:
        """Coarse rounding compounds in a station's memory, and eats into a clipped update's norm."""
        return self.config.private or self.algorithm.remembers

    def part(self, name: str) -> Codec:
        # A solved head undoes large feature means with large weights, and does not survive rounding.
        exact = self.algorithm.solves_head and self.compress
        return codecs.for_parts(self.layouts.parts[name], Compression() if exact else self.config.compression)

    def answer(self, phase: Phase.ValueType) -> Codec:
        return codecs.for_answers(self.layouts.answers[phase], self.config.compression, gentle=self._gentle)

    def unpacked(self, update: Tensors) -> Tensors:
        """An update, or a masked sum of them, with its statistics in the form that adds up."""
        others = Tensors({name: update[name] for name in update if not name.startswith(f"{PACKED}/")})
        if len(others) == len(update):
            return update
        with np.errstate(all="ignore"):  # Whoever uses the values checks that they are finite.
            return Tensors({**others, **self.algorithm.unpack(Summand.from_arrays(update)).to_arrays()})

    def ring(self, terms: Terms) -> Ring:
        layout, privacy = self.layouts.answers[Phase.ValueType(terms.phase)], self.config.privacy
        codec, scales = self.config.compression.codec, list(terms.scales)
        if self.config.private:
            # Not the coordinator's scales: it could choose a grid so coarse that the noise rounds to nothing.
            scale = privacy.clip_norm / math.sqrt(sum(spec.size for spec in layout.values()))
            if privacy.noise_at == "stations":
                codec, scale = (
                    "lossless",
                    privacy.clip_norm * (1 + _NOISE_ROOM * (privacy.noise_multiplier or 0)) / 4096,
                )
            scales = [scale] * len(layout)
        return (WithResidues if WithResidues.suits(layout) else Ring)(
            layout, len(terms.cohort), codec, scales, gentle=self._gentle, discreet=not self.config.disclosure.metrics
        )
