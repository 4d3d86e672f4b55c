"""Run folders of release 2, which kept no record of what was trained on."""

from contextlib import suppress
from pathlib import Path

from fedrs_common import config as configs
from fedrs_common import storage
from fedrs_common.errors import InputError
from fedrs_common.imagery import partition
from fedrs_common.imagery.trained import Trained

_RELEASE_2 = 2


def dealt_again(run: Path) -> Trained | None:
    """Work the record out from the run's images, if they are still there. Release 1 split them otherwise."""
    with suppress(OSError, InputError):
        if storage.read_json(run / "state" / "run.json", _RELEASE_2).get("began") == _RELEASE_2:
            partition.deal(configs.load(run / "config.toml"), trained := Trained())
            return trained
    return None
