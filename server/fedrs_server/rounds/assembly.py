"""Choosing the engine that a config needs."""

from fedrs_server.rounds.engine import Engine
from fedrs_server.rounds.schedules.private import PrivateEngine
from fedrs_server.rounds.setup import Setup
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.run_folder import RunFolder


def create(stage: Setup, checkpoint: Checkpoint, folder: RunFolder, authority_pem: bytes) -> Engine:
    if stage.budget is None:
        return Engine(stage, checkpoint, folder, authority_pem)
    return PrivateEngine(stage, checkpoint, folder, authority_pem, stage.budget)
