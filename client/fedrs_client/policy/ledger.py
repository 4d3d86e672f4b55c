"""ledger.csv: a signed line for everything that leaves the station, on the disk before it does."""

import re
from dataclasses import asdict, dataclass
from pathlib import Path

from fedrs_client.policy.chain import Files, Row
from fedrs_client.policy.chain_writer import ChainWriter
from fedrs_common import storage
from fedrs_common.credentials.kits import Kit
from fedrs_common.protocol.plan import Plan
from fedrs_proto.v1 import coordinator_pb2 as pb

NO_COUNTS = "that it is ready, with no counts"
"""The detail of a declaration that says nothing of the station's samples."""

_LONGEST_CELL = 30_000  # Spreadsheets take 32,767 characters.
_KEYS = {
    "terms": "public keys for one masked sum, with the station's certificate",
    "adverts": "shares of its secrets, each sealed for another station",
    "survivors": "its signature on the list of survivors",
    "confirmations": "the shares that unmask the sum",
}


@dataclass(frozen=True)
class Spend:
    """What one release with noise on it costs the station's samples."""

    samples: int
    """How many samples newly paid for it. None did for a stored release that is sent again."""
    epsilon: float
    """What this release alone gives each of them."""
    most: float
    """The most that any one sample of the station has now spent, for life."""
    delta: float
    releases: int = 0
    """How many releases the budget now has. One with fewer is an older copy, which would spend samples again."""


class Ledger:
    """Lines are only ever added. Each has an id, by which a thing that is sent again in a run is listed once."""

    def __init__(self, file: Path, kit: Kit, coordinator: str, *, own_images: bool) -> None:
        self._chain = ChainWriter(Files(file), kit)
        self._in_every_line = {"to": _inert(coordinator), "images": "own" if own_images else "dealt"}
        rows = self._chain.open().rows.values()
        self._listed = {(row["run"], row["id"]) for row in rows}
        self._last_declaration = next((row["id"] for row in reversed(rows) if row["what"] == "declaration"), "")

    @property
    def releases(self) -> int:
        """How many releases the station's own images have paid for, by all lines that it has written."""
        return self._chain.releases

    def answer(self, plan: Plan, task: pb.Task, answer_id: str, size: int, spend: Spend | None = None) -> None:
        if (plan.run_id, name := f"answer-{answer_id}") in self._listed:
            return
        words = words_for_answer(plan, task, is_paid_for=spend is not None)
        self._add(plan, task, words, size, name, spend)

    def refusal(self, plan: Plan, task: pb.Task, refusal: pb.Refusal) -> None:
        reason = pb.Refusal.Reason.Name(refusal.reason).removeprefix("REASON_").replace("_", " ").lower()
        detail = ": ".join(filter(None, [reason, refusal.detail]))
        if (plan.run_id, name := f"refusal-{storage.fingerprint(plan.run_id, task.key, detail)}") not in self._listed:
            self._add(plan, task, _words("refusal", detail), refusal.ByteSize(), name)

    def declaration(self, plan: Plan, readiness: pb.Readiness, spend: Spend | None = None) -> None:
        """List the station's declaration if it differs from the last, as it is repeated on every connection."""
        words = words_for_declaration(plan, readiness, is_paid_for=spend is not None)
        content = readiness.holdings if spend is None else readiness.SerializeToString(deterministic=True).hex()
        name = f"declaration-{storage.fingerprint(plan.run_id, words['detail'], content)}"
        if name != self._last_declaration or (spend is not None and spend.most > self._chain.most):
            self._add(plan, None, words, readiness.ByteSize(), name, spend)
            self._last_declaration = name

    def _add(
        self, plan: Plan, task: pb.Task | None, words: Row, size: int, name: str, spend: Spend | None = None
    ) -> None:
        row: dict[str, object] = {
            **words,
            "run": plan.run_id,
            "bytes": size,
            "detail": _inert(words["detail"]),
            "id": name,
        }
        if task is not None:
            row |= {"round": task.round, "task": _inert(task.key)}
        row |= self._in_every_line | (asdict(spend) if spend else {})
        if row["images"] != "own":  # Their budget ends with the run.
            row.pop("releases", None)
        self._chain.add(row)
        self._listed.add((plan.run_id, name))


def holds_only_keys(task: pb.Task) -> bool:
    """Whether the task is a step of a masked sum whose answer has nothing of the samples."""
    return task.secure.WhichOneof("step") in _KEYS


def words_for_answer(plan: Plan, task: pb.Task, *, is_paid_for: bool) -> Row:
    """Return the cells that say what an answer is, for its line and for a dry run."""
    if (step := task.secure.WhichOneof("step")) in _KEYS:
        return _words("keys", _KEYS[step])
    what, detail = _noisy_contents(task) if is_paid_for else _contents(plan, task)
    # The noise on a private update hides the station as a whole, and no sample pays for it.
    noises_updates = plan.config.private and plan.config.privacy.noise_at != "coordinator"
    return _words(what, detail, masked=step == "envelopes", noised=is_paid_for or (what == "update" and noises_updates))


def words_for_declaration(plan: Plan, readiness: pb.Readiness, *, is_paid_for: bool) -> Row:
    """Return the cells that say what a declaration is, for its line and for a dry run."""
    counts = zip(plan.blueprint.classes, readiness.class_counts, strict=False)
    by_class = "; ".join(f"{name} {count}" for name, count in counts if count)
    if is_paid_for:
        count = "a noisy count of its samples" + " by class" * (not plan.config.privacy.secure_aggregation)
        detail = ": ".join(filter(None, [count, by_class]))
    elif readiness.train_images:
        detail = f"{readiness.test_images} images held out and {readiness.train_images} to train on: {by_class}"
    else:
        detail = NO_COUNTS
    if readiness.groups:
        detail += f". Its labels join {'; '.join(' with '.join(group.classes) for group in readiness.groups)}"
    if readiness.scene_m:
        detail += f". Its scenes cover {readiness.scene_m:g} m a side, in pixels of {readiness.pixel_m:g} m"
    return _words("declaration", detail, noised=is_paid_for)


def _words(what: str, detail: str, *, masked: bool = False, noised: bool = False) -> Row:
    return {"what": what, "detail": detail, "masked": "yes" if masked else "no", "noised": "yes" if noised else "no"}


def _noisy_contents(task: pb.Task) -> tuple[str, str]:
    if task.phase == pb.PHASE_EVALUATE:
        return "scores", "noisy counts of right and wrong answers on its held-out samples, by class"
    if task.phase == pb.PHASE_SURVEY:
        return "statistics", "a noisy mean of its features, for the survey"
    return "statistics", "noisy sums over the features of its training samples, in batches"


def _contents(plan: Plan, task: pb.Task) -> tuple[str, str]:
    config = plan.config
    if task.phase == pb.PHASE_EVALUATE:
        confidences = ", and their summed confidences" * config.calibrates
        return "scores", "right and wrong answers on its held-out images, by class" + confidences
    if task.phase == pb.PHASE_SURVEY and task.parts:  # Only a gauge needs the model.
        return "statistics", "a few random sums over its change to the model, to gauge how large that is"
    if task.phase == pb.PHASE_SURVEY:
        return "statistics", "a few figures of its training images, for the algorithm's survey"
    if config.make_algorithm().closed_form:
        return "statistics", "sums over the features of its training images"
    return "update", "its change to the model" + ", clipped for differential privacy" * config.private


def _inert(text: str) -> str:
    """One line of ASCII, which a spreadsheet shows whatever encoding it assumes, and never runs as a formula."""
    escaped = text.encode("unicode_escape").decode()
    if len(escaped) > _LONGEST_CELL:
        escaped = escaped[:_LONGEST_CELL] + "..."
    # Where the list separator is a semicolon, each one begins a cell.
    return re.sub(r"""(^|;)(?=[\s"]*[-=+@])""", r"\1'", escaped)
