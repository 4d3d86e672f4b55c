"""ledger.csv: a line for everything that leaves the station, on the disk before it does."""

import csv
import io
import re
from datetime import UTC, datetime
from pathlib import Path

from fedrs_common import storage
from fedrs_common.errors import InputError
from fedrs_common.protocol.plan import Plan
from fedrs_proto.v1 import coordinator_pb2 as pb

FORMAT = 1
COLUMNS = ("format", "time", "run", "round", "what", "bytes", "masked", "detail", "task", "id")

_LONGEST_CELL = 30_000  # Spreadsheets take 32,767 characters.
_KEYS = {
    "terms": "public keys for one masked sum, with the station's certificate",
    "adverts": "shares of its secrets, each sealed for another station",
    "survivors": "its signature on the list of survivors",
    "confirmations": "the shares that unmask the sum",
}


class Ledger:
    """Lines are only ever added. Each has an id, by which a thing that is sent again is listed once."""

    def __init__(self, file: Path) -> None:
        self._file = file
        text = file.read_text(encoding="utf-8-sig", errors="replace") if file.exists() else ""
        names = [row[-1] for row in self._rows(text)]
        self._listed = set(names)
        self._last_declaration = next((name for name in reversed(names) if name.startswith("declaration-")), "")
        torn = text.rpartition("\n")[2]
        # A line that a crash cut short is closed, so that it cannot swallow the next. What it names never left.
        self._closing = '"' * (torn.count('"') % 2) + "\r\n" if torn else ""

    def _rows(self, text: str) -> list[list[str]]:
        header, *rows = [row for row in csv.reader(io.StringIO(text)) if row] or [list(COLUMNS)]
        newest = max((int(row[0]) for row in rows if row[0].isdecimal()), default=FORMAT)
        storage.versioned({"format": newest}, FORMAT, self._file)
        if tuple(header) != COLUMNS:
            raise InputError(f"{self._file} does not have a ledger's columns. Move it away, and a new one is begun.")
        return rows

    def answer(self, plan: Plan, task: pb.Task, answer_id: str, size: int) -> None:
        step = task.secure.WhichOneof("step")
        what, detail = ("keys", _KEYS[step]) if step in _KEYS else _contents(plan, task)
        if (name := f"answer-{answer_id}") not in self._listed:
            self._add(plan, task, what, size, detail, name, masked=step == "envelopes")

    def refusal(self, plan: Plan, task: pb.Task, refusal: pb.Refusal) -> None:
        reason = pb.Refusal.Reason.Name(refusal.reason).removeprefix("REASON_").replace("_", " ").lower()
        detail = ": ".join(filter(None, [reason, refusal.detail]))
        if (name := f"refusal-{storage.fingerprint(plan.run_id, task.key, detail)}") not in self._listed:
            self._add(plan, task, "refusal", refusal.ByteSize(), detail, name)

    def declaration(self, plan: Plan, readiness: pb.Readiness) -> None:
        """It is repeated on every connection, and listed when it differs from the last."""
        detail = "that it is ready, with no counts"
        if readiness.train_images:
            counts = zip(plan.blueprint.classes, readiness.class_counts, strict=False)
            by_class = "; ".join(f"{name} {count}" for name, count in counts if count)
            detail = f"{readiness.test_images} images held out and {readiness.train_images} to train on: {by_class}"
        if readiness.scene_m:
            detail += f". Its scenes cover {readiness.scene_m:g} m a side, in pixels of {readiness.pixel_m:g} m"
        name = f"declaration-{storage.fingerprint(plan.run_id, detail, readiness.holdings)}"
        if name != self._last_declaration:
            self._add(plan, None, "declaration", readiness.ByteSize(), detail, name)
            self._last_declaration = name

    def _add(
        self, plan: Plan, task: pb.Task | None, what: str, size: int, detail: str, name: str, *, masked: bool = False
    ) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        number, key = ("", "") if task is None else (task.round, task.key)
        row = [FORMAT, now, plan.run_id, number, what, size, "yes" if masked else "no", _inert(detail), _inert(key)]
        if not self._file.exists() or not self._file.stat().st_size:
            storage.write_text(self._file, ",".join(COLUMNS) + "\r\n")
        with self._file.open("a", encoding="ascii", newline="") as file:
            file.write(self._closing)
            csv.writer(file).writerow([*row, name])
        storage.sync(self._file)
        self._closing = ""
        self._listed.add(name)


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
