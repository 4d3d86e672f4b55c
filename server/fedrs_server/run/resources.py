"""What a schedule of rounds, or a way of asking for statistics, is given to work with."""

from dataclasses import dataclass

from fedrs_common.config import Config
from fedrs_server.aggregation.plain import PlainSummation
from fedrs_server.run.requests import Requests
from fedrs_server.store.run_folder import RunFolder
from fedrs_server.store.traffic import Traffic


@dataclass(frozen=True)
class Resources:
    config: Config
    folder: RunFolder
    traffic: Traffic
    requests: Requests
    plain: PlainSummation
    """It checks and combines updates that are taken one by one."""
