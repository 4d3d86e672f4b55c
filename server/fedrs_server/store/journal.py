"""Making a round known: to the stations by offering its model for download, and to later starts by committing it."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from fedrs_common import storage
from fedrs_common.protocol import layouts
from fedrs_common.tensors import flatten
from fedrs_common.wire import ledger
from fedrs_server.store import checkpoints
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.model_versions import ModelVersions
from fedrs_server.store.progress import Progress, Record
from fedrs_server.store.run_folder import LEDGER, ROUND_FORMAT, ROUNDS, RunFolder
from fedrs_server.store.traffic import Traffic

_LEDGER_HEADER = "round,station,direction,kind,sent,raw\n"


class Journal:
    """A checkpoint's rename is the commit. It carries the logs' new lines, so a restart can write them again."""

    def __init__(self, folder: RunFolder, traffic: Traffic, versions: ModelVersions) -> None:
        self._folder = folder
        self._traffic = traffic
        self._versions = versions
        self._flushed: Callable[[], object] = lambda: None

    def offer(self, checkpoint: Checkpoint) -> Checkpoint:
        state, progress = checkpoint.state, checkpoint.progress
        model = layouts.model_part(state.weights, checkpoint.buffers)
        grids = {}
        for name, arrays in ((layouts.MODEL, model), (layouts.SHARED, flatten(state.shared))):
            grids[name] = self._versions.publish(name, arrays, progress.grids.get(name, []), first=not progress.round)
        return checkpoint.noting(grids=grids)

    def commit_unscored(self, checkpoint: Checkpoint) -> None:
        """Commit a round whose record is still open. Its lines and its traffic follow with `commit`."""
        self._save(checkpoint, {ROUNDS: "", LEDGER: ""})

    def keep_as_best(self, checkpoint: Checkpoint) -> None:
        """Keep a committed model. It counts as the best once a commit names it."""
        checkpoints.keep_as_best(self._folder.state, checkpoint.progress.round)

    def take_back(self, checkpoint: Checkpoint) -> Checkpoint:
        """Undo `commit_unscored`, and return the checkpoint before it."""
        checkpoints.discard(self._folder.state, checkpoint.progress.round)
        return self._folder.restore() or replace(checkpoint, progress=Progress())

    def commit(self, checkpoint: Checkpoint, record: Record | None) -> Checkpoint:
        """Commit a round, or with no record only the traffic since the last one."""
        entries, progress = self._traffic.save(), checkpoint.progress
        fresh = ledger.growth(progress.booked, entries)
        rows = [] if self._folder.length_of(LEDGER) else [_LEDGER_HEADER]
        rows += [f"{progress.round},{ledger.label(e.station)},{e.direction},{e.kind},{e.sent},{e.raw}\n" for e in fresh]
        line = ""
        if record is not None:
            line = json.dumps({**record, "bytes": ledger.totals(fresh), "format": ROUND_FORMAT}) + "\n"
        checkpoint = checkpoint.noting(booked=entries, open_record=None)
        self._save(checkpoint, {ROUNDS: line, LEDGER: "".join(rows)})
        if progress.best:
            checkpoints.discard_best_but(self._folder.state, progress.best.round)
        return checkpoint

    def _save(self, checkpoint: Checkpoint, lines: dict[str, str]) -> None:
        appendices = {name: (self._folder.length_of(name), text) for name, text in lines.items()}
        self._flushed()  # The checkpoint that could write the last lines again is about to be replaced.
        checkpoints.save(self._folder.state, checkpoint, appendices)
        written = self._folder.append(appendices)
        flusher = ThreadPoolExecutor(1)  # The lines reach the disk while the next round trains.
        self._flushed = flusher.submit(storage.sync, *written).result
        flusher.shutdown(wait=False)

    def save_traffic(self) -> None:
        self._traffic.save()
