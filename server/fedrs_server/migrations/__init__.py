"""The only code of the coordinator that knows an earlier format. It brings a run folder up to date, in place."""

from pathlib import Path

from fedrs_common import storage
from fedrs_server.migrations import seals, settings

_FORMAT = 3


def upgrade(run: Path) -> None:
    """Each step can be taken twice, and the marker is written last, so a kill on the way does no harm."""
    marker = run / "state" / "run.json"
    if not marker.exists() or (stored := storage.read_json(marker, _FORMAT)).format == _FORMAT:
        return
    settings.spell_out(run / "config.toml", began=stored.get("began", 1))
    seals.upgrade(run / "state" / "seals")
    storage.write_json(marker, _FORMAT, {"run_id": stored["run_id"]})
