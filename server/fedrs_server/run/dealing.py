"""Dealing `data.path` as the data server does, so that the run folder knows what has been trained on."""

from pathlib import Path
from typing import NamedTuple

from fedrs_common.config import SAMPLE
from fedrs_common.imagery import partition
from fedrs_common.imagery.partition import Share
from fedrs_common.imagery.trained import FILE, Report, Trained, silently
from fedrs_server.store.run_folder import Run, RunFolder


class Dealt(NamedTuple):
    shares: list[Share]
    """Empty if the images are not on this machine."""
    trained: Trained


def deal(run: Run, folder: RunFolder, report: Report = silently) -> Dealt:
    path, earlier, file = run.config.data.path, run.config.model.start_from, folder.state / FILE
    trained = Trained.of_run(file, run.id, Path(earlier) if earlier else None)
    is_at_hand = path == SAMPLE or (path is not None and Path(path).exists())
    shares = partition.deal(run.config, trained, report) if is_at_hand else []
    trained.write(file)
    return Dealt(shares, trained)
