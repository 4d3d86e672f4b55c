"""Holding each plain answer to what its station has declared, and to what is possible."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from fedrs_common.errors import ImpossibleError
from fedrs_common.protocol import agreement
from fedrs_common.protocol.encodings import Encodings
from fedrs_common.tensors import Tensors
from fedrs_common.wire.chunks import OutOfRangeError
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.coordinator_pb2 import PHASE_EVALUATE, PHASE_SURVEY, PHASE_TRAIN, Phase
from fedrs_proto.v1.tensors_pb2 import Chunk
from fedrs_server.aggregation import bounds
from fedrs_server.aggregation.answers import StoredAnswers
from fedrs_server.aggregation.extremes import Extremes
from fedrs_server.fleet import Answers
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.progress import Profile

Declared = Sequence[Mapping[int, Profile]]
"""What the stations said when they were asked, and when they had answered. Their images may change in between."""


class CheckedAnswers(StoredAnswers[Tensors]):
    """Answers that are checked when they are first read, so that checking takes no pass of its own."""

    def __init__(
        self,
        answers: Answers,
        decode: Callable[[Spool[Chunk]], Tensors],
        encodings: Encodings,
        phase: Phase.ValueType,
        rounds: Mapping[int, int],
        declared: Declared = (),
        start: Checkpoint | None = None,
    ) -> None:
        """`rounds` has that of each station's task. An answer without one was held to its task when it arrived."""
        super().__init__(answers, self._checked, start)
        self._unchecked = decode
        self._encodings = encodings
        self._phase = phase
        self._declared = declared
        self._rounds = rounds
        self._passed: set[int] = set()
        if phase == PHASE_SURVEY:
            self.extremes = Extremes(encodings)
        elif start and not encodings.config.private:  # There, whether an update counts may not depend on another.
            self.extremes = Extremes(encodings, start)
        self.then: Callable[[int, Tensors], Tensors] = lambda station, answer: answer
        """The function that each answer goes through once it has been checked."""

    def _checked(self, station: int, spool: Spool[Chunk]) -> Tensors:
        try:
            answer = self._unchecked(spool)
        except OutOfRangeError as error:
            if self._encodings.algorithm.closed_form:  # It trains nothing, so nothing can have diverged.
                raise ImpossibleError(str(error)) from error
            raise
        if agreement.NAME in answer:
            self.agreements[station] = agreement.Agreement.from_array(answer.pop(agreement.NAME))
        is_new = station not in self._passed
        if is_new and station in self._rounds:
            self._require_as_declared(station, answer)
        self._passed.add(station)
        if self._phase == PHASE_TRAIN:
            answer = bounds.shortened(answer, self._encodings)
        if is_new and self.extremes:
            note = self.extremes.note if self._phase == PHASE_TRAIN else self.extremes.note_survey
            said = self._declared[-1].get(station, Profile()) if self._declared else Profile()
            note(station, answer, said)
        return self.then(station, answer)

    def _require_as_declared(self, station: int, answer: Tensors) -> None:
        """An answer passes if it fits any of the profiles that its station has had meanwhile."""
        said = [profiles[station] for profiles in self._declared if station in profiles]
        with_counts = dict.fromkeys(own for own in said if own.train_images or own.test_images)
        *earlier, latest = with_counts or [None]
        for profile in earlier:
            try:
                return self._require_possible(answer, profile, self._rounds[station])
            except ImpossibleError:
                continue
        return self._require_possible(answer, latest, self._rounds[station])

    def _require_possible(self, answer: Tensors, profile: Profile | None, round: int) -> None:
        encodings, checks = self._encodings, self._encodings.checks
        if encodings.config.private:
            return  # Such an update is a change alone.
        images, class_counts = (profile.train_images, profile.class_counts) if profile else (None, ())
        sender = checks.sender(images, class_counts, self.start.state if self.start else None, round)
        if self._phase == PHASE_EVALUATE:
            checks.check_scores(answer, profile.test_images if profile else None, images)
        elif self._phase == PHASE_SURVEY:
            checks.check_survey(answer, sender)
        else:
            checks.check_update(answer, replace(sender, slack=bounds.codec_slack(encodings.config.compression)))
