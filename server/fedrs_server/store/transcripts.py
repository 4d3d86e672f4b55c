"""The steps that a masked sum has taken. Among stations that are away each takes hours, so a restart keeps them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from fedrs_common import storage

FORMAT = 1


@dataclass(frozen=True)
class Step:
    messages: dict[int, str]
    """Each station's message, in hexadecimal. They are public keys, sealed envelopes or signatures."""
    absent: dict[int, str]


@dataclass(frozen=True)
class _Content:
    subject: str
    terms: str
    steps: dict[str, Step] = field(default_factory=dict)


class Transcript:
    def __init__(self, file: Path | None, subject: str, terms: bytes) -> None:
        """Take up the sum in `file` if it is of that subject, or else begin one on `terms`. With no file, keep none."""
        self._file = file
        self._content = _Content(subject, terms.hex())
        stored = storage.read_json(file, FORMAT).parsed(_Content) if file and file.exists() else None
        if stored is not None and stored.subject == subject:
            self._content = stored
        else:
            self._save()

    @property
    def terms(self) -> bytes:
        return bytes.fromhex(self._content.terms)

    def recall(self, step: str) -> Step | None:
        return self._content.steps.get(step)

    def note(self, step: str, messages: Mapping[int, bytes], absent: Mapping[int, str]) -> None:
        self._content.steps[step] = Step({station: sent.hex() for station, sent in messages.items()}, dict(absent))
        self._save()

    def forget(self, step: str) -> None:
        self._content.steps.pop(step, None)
        self._save()

    def _save(self) -> None:
        if self._file is not None:
            storage.write_json(self._file, FORMAT, asdict(self._content))
