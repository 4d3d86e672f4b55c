"""A station's own folder, and what is kept where in it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from fedrs_client.policy.budget import Budget
from fedrs_client.policy.terms import Terms
from fedrs_client.store.losses import Counts
from fedrs_client.work.memory import MemoryStore
from fedrs_client.work.secure_sum import SecureSum
from fedrs_common import owner_only, storage
from fedrs_common.credentials.kits import Kit
from fedrs_common.errors import InputError
from fedrs_common.imagery.trained import FILE, Trained
from fedrs_common.protocol.plan import Plan

FORMAT = 1
_MARKER = "station.json"


@dataclass(frozen=True)
class TakenIn:
    """What a standing station remembers of its own images, so that it knows a loss also after a restart."""

    run_id: str
    data: str
    """The absolute path of `--data`."""
    peak: Counts
    """The most that it has had in this run, since a loss was last accepted."""


class StateFolder:
    def __init__(self, path: Path, station: int) -> None:
        self.path = path
        self.station = station
        self.share = path / "share"
        self.examples = path / "examples"
        self.backbones = path / "backbones"
        self.transfers = path / "transfers"
        self.model = path / "model.safetensors"
        self.own_model = path / "own-model.safetensors"
        self.shared_model = path / "shared.safetensors"
        self.report = path / "report.html"
        self.ledger = path / "ledger.csv"
        self.assignment = path / "assignment.json"
        self._taken_in = path / "taken-in.json"
        self._sides = path / "budget" / FILE
        """Batches outlive a run, and so must the sides of the split."""

    @classmethod
    def at(cls, path: Path) -> "StateFolder":
        """Return the state that some station keeps there, to read it. The station may be running."""
        if not (path / _MARKER).is_file():
            raise InputError(
                f"{path} is not a station's state: it has no {_MARKER}. Name the folder that the station has as "
                "--state, which is stations/ID by default and RUN/state/stations/ID under `fedrs run`."
            )
        return cls(path, storage.read_json(path / _MARKER, FORMAT)["station"])

    @contextmanager
    def claimed(self) -> Iterator[None]:
        marker, lock = self.path / _MARKER, self.path / "lock"
        ours = ("lock", "lost+found", storage.draft_of(marker).name)
        if not marker.exists() and self.path.exists() and any(p.name not in ours for p in self.path.iterdir()):
            raise InputError(f"{self.path} is neither empty nor a station's state. Choose another with --state.")
        busy = f"Another process is running as a station in {self.path}. Stop it first."
        with owner_only.folder(self.path), storage.locked(lock, busy):
            if not marker.exists():
                storage.write_json(marker, FORMAT, {"station": self.station})
            if (owner := storage.read_json(marker, FORMAT)["station"]) != self.station:
                raise InputError(f"{self.path} holds the state of station {owner}. Choose another with --state.")
            yield

    def taken_in(self) -> TakenIn | None:
        return storage.read_json(self._taken_in, FORMAT).parsed(TakenIn) if self._taken_in.exists() else None

    def has_taken_in(self, data: Path) -> bool:
        """Whether the station's part in a standing federation comes from that folder."""
        return (last := self.taken_in()) is not None and last.data == str(data.absolute())

    def note_taken_in(self, taken_in: TakenIn) -> None:
        storage.write_json(self._taken_in, FORMAT, asdict(taken_in))

    def trained_so_far(self, plan: Plan) -> Trained:
        if plan.config.noised and self._sides.exists():
            return replace(Trained.read(self._sides), run_id=plan.run_id)
        file = self.path / "runs" / plan.run_id / FILE
        # Another run's record spares decoding the files that it knows.
        stored = file if file.exists() else max(self.path.glob(f"runs/*/{FILE}"), key=os.path.getmtime, default=file)
        return Trained.of_run(stored, plan.run_id, self.model if plan.starts_from_a_model else None)

    @contextmanager
    def trained(self, plan: Plan) -> Iterator[Trained]:
        """Yield what the station has trained on in this run, and save it before any more is trained on."""
        trained = self.trained_so_far(plan)
        try:
            yield trained
        finally:
            if plan.config.noised:
                replace(trained).write(self._sides)
            trained.write(self.path / "runs" / plan.run_id / FILE)

    def delete_other_runs_transfers(self, plan: Plan) -> None:
        for other_run in set(self.transfers.glob("*/")) - {self.transfers / plan.run_id}:
            shutil.rmtree(other_run)

    def keep_trained_with_model(self, plan: Plan) -> None:
        """Put this run's record beside the model, in place of that of the model before."""
        if (file := self.path / "runs" / plan.run_id / FILE).exists():
            storage.write_text(self.path / FILE, file.read_text("utf-8"))
        else:
            (self.path / FILE).unlink(missing_ok=True)

    def budget(self, plan: Plan, terms: Terms, listed: int = 0) -> Budget | None:
        """The station's own images have one budget for life. Those that it is dealt have one for each run.

        `listed` is how many releases the ledger knows of.
        """
        if not plan.config.noised:
            return None
        folder = self.path if terms.has_own_images else self.path / "runs" / plan.run_id
        return Budget(folder / "budget", terms.limit(plan.config), listed if terms.has_own_images else 0)

    def memory(self, plan: Plan) -> MemoryStore:
        return MemoryStore(self.path / "runs" / plan.run_id)

    def secure_sum(self, plan: Plan, kit: Kit) -> SecureSum | None:
        if not plan.config.privacy.secure_aggregation:
            return None
        once, folder = plan.config.make_algorithm().closed_form, self.path / "runs" / plan.run_id / "sums"
        return SecureSum(kit, self.station, plan.commitment, folder, min_cohort=kit.policy.min_cohort, once=once)

    def _step_file(self, plan: Plan) -> Path:
        return self.path / "runs" / plan.run_id / "privacy-step.json"

    def privacy_step(self, plan: Plan) -> int:
        file = self._step_file(plan)
        return int(storage.read_json(file, FORMAT)["step"]) if file.exists() else 0

    def note_privacy_step(self, plan: Plan, step: int) -> None:
        if step > self.privacy_step(plan):
            storage.write_json(self._step_file(plan), FORMAT, {"step": step})
