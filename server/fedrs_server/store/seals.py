"""A masked sum whose survivors are fixed. It is saved before they are told, since it can never be redone."""

from dataclasses import dataclass
from pathlib import Path

from fedrs_common import storage, tensor_file
from fedrs_common.tensors import Tensors
from fedrs_proto.v1.secure_pb2 import Seal

FORMAT = 2
_GAUGE_FORMAT = 1


@dataclass(frozen=True)
class Sealed:
    round: int
    model: list[str]
    """The version that the stations were given, if any."""
    seal: Seal
    masked: Tensors
    absent: dict[int, str]


class Seals:
    """The last of each phase."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _file(self, phase: int) -> Path:
        return self._folder / f"seal-{phase}.safetensors"

    def transcript_file(self, phase: int) -> Path:
        return self._folder / f"transcript-{phase}.json"

    def save_gauged_scales(self, subject: str, scales: list[float]) -> None:
        storage.write_json(self._folder / "gauge.json", _GAUGE_FORMAT, {"subject": subject, "scales": scales})

    def gauged_scales(self, subject: str) -> list[float]:
        """Return the scales of the last gauge, or none unless that was for this sum and succeeded."""
        file = self._folder / "gauge.json"
        saved = storage.read_json(file, _GAUGE_FORMAT) if file.exists() else {}
        return list(saved["scales"]) if saved.get("subject") == subject else []

    def save(self, phase: int, sealed: Sealed) -> None:
        seal = sealed.seal.SerializeToString().hex()
        header = {"round": sealed.round, "model": sealed.model, "seal": seal, "absent": sealed.absent}
        tensor_file.write(self._file(phase), FORMAT, sealed.masked, header)

    def last_round(self, phase: int) -> int:
        sealed = self.load(phase)
        return sealed.round if sealed else 0

    def load(self, phase: int) -> Sealed | None:
        if not self._file(phase).exists():
            return None
        masked, header = tensor_file.read(self._file(phase), FORMAT)
        seal = Seal.FromString(bytes.fromhex(header["seal"]))
        absent = {int(station): reason for station, reason in header["absent"].items()}
        return Sealed(header["round"], header["model"], seal, masked, absent)
