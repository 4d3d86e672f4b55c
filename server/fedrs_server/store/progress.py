"""How far a run has come: everything that is stored of it and is not a tensor."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple, Self, TypeAlias

from pydantic import BaseModel, ConfigDict

from fedrs_common import coarse
from fedrs_common.tasks import LearningTask
from fedrs_common.tasks.calibration import Calibration
from fedrs_common.tasks.intervals import Interval
from fedrs_common.wire.ledger import Entry
from fedrs_proto.v1.coordinator_pb2 import Readiness

Record: TypeAlias = dict[str, Any]
"""A line of rounds.jsonl."""

_GAUGED_ROUNDS = 5


class Outcome(StrEnum):
    FINISHED = "finished"
    OUT_OF_PRIVACY = "ended by its privacy budget"
    OUT_OF_CONTACTS = "ended by its contact plan"
    STANDING = "standing"
    """In the summary of an edition, while the federation goes on."""
    STOPPED = "stopped"
    INTERRUPTED = "interrupted"
    DIVERGED = "diverged"
    FAILED = "failed"


class Profile(NamedTuple):
    """What a station has said of itself. The counts are noisy, or empty, where the run does not disclose them."""

    name: str = ""
    train_images: int = 0
    test_images: int = 0
    class_counts: tuple[int, ...] = ()
    digest: str = ""
    """In a standing federation, a name that changes when its training images do."""
    pixel_m: float = 0.0
    scene_m: float = 0.0
    """The side of a scene on the ground. It and `pixel_m` are zero unless the station's own files say."""
    groups: coarse.Groups = ()
    """The classes that its labels do not tell apart."""

    @classmethod
    def of(cls, name: str, said: Readiness, classes: int) -> Self:
        counts = tuple(said.class_counts) if len(said.class_counts) == classes else ()
        sides = (said.pixel_m, said.scene_m)
        pixel_m, scene_m = sides if all(0 < side < math.inf for side in sides) else (0.0, 0.0)
        groups = tuple(tuple(group.classes) for group in said.groups)
        return cls(name, said.train_images, said.test_images, counts, said.holdings, pixel_m, scene_m, groups)


@dataclass(frozen=True)
class Draw:
    """One attempt at a round. It is saved before any station hears of it, so a restart takes it up again."""

    round: int
    attempt: int
    live: list[int]
    cohort: list[int]
    withheld: list[int]
    earlier: list[dict[str, Any]] = field(default_factory=list)
    """The cohort and the dropouts of each attempt that missed its quorum."""
    groups: coarse.Groups = ()
    """The classes that the cohort's labels do not tell apart."""


class Score(BaseModel):
    round: int
    accuracy: float
    loss: float | None
    """None under noise, where stations send none."""
    images: int
    details: dict[str, Any]
    """Keys for the summary, such as the confusion matrix."""
    figures: list[str] = []
    """The keys of `details` that each round's record has too."""
    calibrated: Calibration | None = None
    stations: list[int] | None = None
    """The stations that scored it, if that is known."""
    train_images: int = 0
    """How many training images the scoring stations have. Under masks, no other count is known."""
    sampled: bool = False
    """Whether only a sample of the live stations was asked."""

    def figure(self, task: LearningTask) -> float:
        """Return the task's first figure."""
        return float(self.details.get(task.headline[0], self.accuracy))


class Best(BaseModel):
    """The round whose first figure is the highest so far."""

    round: int
    figure: float
    interval: Interval
    test_set_id: str

    @classmethod
    def of(cls, score: Score, task: LearningTask) -> Self:
        about = {name: score.details[name] for name in ("interval", "test_set_id")}
        return cls(round=score.round, figure=score.figure(task), **about)

    def yields_to(self, later: "Best") -> bool:
        """Scores of different images are judged by their intervals' low ends, so that a lucky few cannot win."""
        if later.round == self.round:
            return True
        is_alike = later.test_set_id == self.test_set_id
        return later.figure >= self.figure if is_alike else later.interval.low >= self.interval.low


class Progress(BaseModel):
    model_config = ConfigDict(frozen=True)

    round: int = 0
    backbone_sha256: str = ""
    last_counted: dict[int, int] = {}
    """For each station that has a part in the model, the last round that added to it."""
    turned_away: list[int] = []
    """The stations of earlier cohorts whose statistics were impossible or screened, and are not asked again."""
    used_up: dict[int, int] = {}
    """In a buffered run, for each station, the round of the last task whose update has been counted or given up."""
    contributions: dict[str, str] = {}
    """For each contribution that a solved head was offered: its first station, and its digest."""
    classes: list[str] = []
    """The classes of a solved head's rows."""
    new_classes: list[str] = []
    """The classes that were added since the head was last solved."""
    memories_since: int = 0
    """What stations remembered in rounds before this one is void."""
    open_record: Record | None = None
    """The round's record, until it has been scored and written to rounds.jsonl."""
    figures: dict[str, int | float] = {}
    """What the algorithm says of its state."""
    profiles: dict[int, Profile] = {}
    score: Score | None = None
    best_accuracy: float | None = None
    best: Best | None = None
    booked: list[Entry] = []
    """The ledger's totals as far as ledger.csv has them."""
    grids: dict[str, list[float]] = {}
    """The steps on which each part was published."""
    scales: list[float] = []
    """The sizes of the last round's changes, from which the next masked sum gets its steps."""
    spoilt_rounds: list[int] = []
    """The rounds whose sum wrapped around a narrow ring so often that it was discarded."""
    privacy_steps: int = 0
    noise_multiplier: float | None = None
    epsilon: float | None = None
    insider_epsilon: float | None = None
    delta: float | None = None

    def changed(self, **values: Any) -> Self:
        return self.model_copy(update=values)

    def memory_round(self, station: int) -> int:
        """The round after which a station's memory is valid, or 0."""
        counted = self.last_counted.get(station, 0)
        return counted if counted >= self.memories_since else 0

    def knows(self, station: int) -> bool:
        """Whether the model has a part of it, or the progress what it has said of itself."""
        return station in self.last_counted or station in self.profiles

    @property
    def is_unsettled(self) -> bool:
        """Whether the next sum may be far larger than the last, so that a narrow ring cannot rely on `scales`.

        Updates grow fast in the first rounds. After each spoilt sum it lasts longer, or else a station much larger
        than the rest could spoil every round that it is drawn for.
        """
        last_spoilt = max(self.spoilt_rounds, default=0)
        unsettled_for: int = _GAUGED_ROUNDS ** max(1, len(self.spoilt_rounds))
        return self.round < last_spoilt + unsettled_for

    @property
    def is_scored(self) -> bool:
        return self.score is not None and self.score.round == self.round
