"""What a round asks of a cohort, as tasks, and the sum that comes of it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from fedrs_common.protocol.encodings import Encodings
from fedrs_common.protocol.layouts import MODEL, SHARED, SURVEY
from fedrs_proto.v1 import coordinator_pb2 as pb
from fedrs_server.aggregation.answers import Settled
from fedrs_server.aggregation.summation import Request, Sum, Summation
from fedrs_server.fleet import Fleet
from fedrs_server.run.attendance import OpenDropouts, attendance
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.model_versions import ModelVersions
from fedrs_server.store.progress import Draw, Progress


@dataclass(frozen=True)
class Requests:
    encodings: Encodings
    versions: ModelVersions
    summation: Summation
    dropouts: OpenDropouts

    def task(self, phase: pb.Phase.ValueType, round: int, attempt: int, parts: Sequence[str]) -> pb.Task:
        """Return a task on the current version of each part."""
        name = pb.Phase.Name(phase).removeprefix("PHASE_").lower()
        return pb.Task(key=f"{name}-{round}-{attempt}", phase=phase, round=round, parts=map(self.versions.part, parts))

    def updates(
        self, fleet: Fleet, checkpoint: Checkpoint, draw: Draw, *, privacy_step: int = 0, settled: Settled | None = None
    ) -> Sum:
        """Have a cohort train or sum its statistics, after its survey if the algorithm has one."""
        self.dropouts.tried(draw.round, draw.earlier)
        updates = self._updates(fleet, checkpoint, draw, privacy_step, settled)
        if self.encodings.config.disclosure.cohorts:
            self.dropouts.tried(draw.round, [*draw.earlier, attendance(draw, updates)])
        return updates

    def _updates(
        self, fleet: Fleet, checkpoint: Checkpoint, draw: Draw, privacy_step: int, settled: Settled | None
    ) -> Sum:
        stations, progress = self.encodings.config.stations, checkpoint.progress
        parts, cohort, absent = training_parts(checkpoint), draw.cohort, {}
        if surveyed := self.encodings.layouts.parts[SURVEY]:
            task = self.task(pb.PHASE_SURVEY, draw.round, draw.attempt, [])
            survey = self.summation.sum(fleet, _request(task, cohort, progress))
            if len(survey.counted) < self.summation.quorum(len(cohort)):
                return replace(survey, final=False)
            self.versions.publish(SURVEY, {name: survey.total[name] for name in surveyed})
            parts, cohort, absent = [*parts, SURVEY], survey.counted, survey.absent

        task = self.task(pb.PHASE_TRAIN, draw.round, draw.attempt, parts)
        task.privacy_step = privacy_step
        needs_gauge = progress.is_unsettled and self.encodings.narrow_bits(pb.PHASE_TRAIN)
        request = replace(
            _request(task, cohort, progress, draw.withheld),
            enough=stations.per_round if stations.over_select else None,
            scales=() if needs_gauge else progress.scales,
            settled=settled,
            start=checkpoint,
        )
        updates = self.summation.sum(fleet, request)
        return replace(updates, absent=absent | updates.absent)

    def scores(self, fleet: Fleet, progress: Progress, attempt: int, stations: Sequence[int], *, patient: bool) -> Sum:
        task = self.task(pb.PHASE_EVALUATE, progress.round, attempt, [MODEL])
        scores = self.summation.sum(fleet, replace(_request(task, stations, progress), patient=patient))
        self.dropouts.scored(progress.round, scores)
        return scores


def training_parts(checkpoint: Checkpoint) -> list[str]:
    return [MODEL, SHARED] if checkpoint.state.shared else [MODEL]


def _request(common: pb.Task, stations: Sequence[int], progress: Progress, withheld: Collection[int] = ()) -> Request:
    tasks = {}
    for station in stations:
        tasks[station] = pb.Task(last_counted=progress.memory_round(station), withhold=station in withheld)
        tasks[station].MergeFrom(common)
    return Request(common, tasks)
