"""The bytes of the shares that a simulated station has been sent, kept in its own folder."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path

from fedrs_common import storage
from fedrs_common.errors import InputError

log = logging.getLogger(__name__)

FORMAT = 1


@dataclass(frozen=True)
class _Content:
    run_id: str
    shares: dict[str, tuple[int, int]]
    """Bytes as sent and raw, by fingerprint. There are several if the images changed during the run."""


class Receipt:
    def __init__(self, file: Path, run_id: str, fingerprint: str) -> None:
        self._file = file
        self._fingerprint = fingerprint
        self._content = _Content(run_id, {})
        if file.exists():
            self._load()

    def _load(self) -> None:
        try:
            stored = storage.read_json(self._file, FORMAT)
            is_sound = stored.pop_checksum()
        except InputError:
            is_sound = False
        if not is_sound:
            log.warning("%s is damaged, so the share's bytes are counted again", self._file)
            return
        content = stored.parsed(_Content)
        if content.run_id == self._content.run_id:
            self._content = content
        elif self._fingerprint in content.shares:
            # A run that replaces another finds its cache ready, and counts that share as if it had been sent.
            self.record(*content.shares[self._fingerprint])

    @property
    def has_share(self) -> bool:
        return self._fingerprint in self._content.shares

    @property
    def sizes(self) -> list[tuple[int, int]]:
        return list(self._content.shares.values())

    def record(self, sent: int, raw: int) -> None:
        self._content.shares[self._fingerprint] = (sent, raw)
        self._save()

    def forget(self) -> None:
        """Have this share counted anew, also after a kill."""
        if self._content.shares.pop(self._fingerprint, None):
            self._save()

    def _save(self) -> None:
        storage.write_json(self._file, FORMAT, storage.checksummed(asdict(self._content)))
