"""Choosing the engine that a config needs."""

from fedrs_server.checkpoints import Checkpoint
from fedrs_server.engine import Engine
from fedrs_server.private_engine import PrivateEngine
from fedrs_server.run_folder import RunFolder
from fedrs_server.stage import Stage


def create(stage: Stage, checkpoint: Checkpoint, folder: RunFolder, authority_pem: bytes) -> Engine:
    if stage.budget is None:
        return Engine(stage, checkpoint, folder, authority_pem)
    return PrivateEngine(stage, checkpoint, folder, authority_pem, stage.budget)
