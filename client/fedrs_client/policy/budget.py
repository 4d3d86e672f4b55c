"""What each sample has spent in its life, with every noisy release that it has paid for.

A release is one file, which is on the disk before anything of it leaves. The index beside their folder says how many
there are, so that the loss of either is noticed.
"""

import json
import secrets
import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

import numpy as np

from fedrs_client.policy.ledger import Spend
from fedrs_common import storage, tensor_file
from fedrs_common.coarse import Groups
from fedrs_common.config.sections import DELTA
from fedrs_common.errors import DamagedFileError, InputError
from fedrs_common.features.samples import Sample, lying_on
from fedrs_common.imagery.rasters.outlines import Outline
from fedrs_common.names import class_key
from fedrs_common.privacy import gaussian
from fedrs_common.tensors import Array, Tensors

FORMAT = 1
_SAMPLES = "samples.json"
_FAR_LESS = 0.25


@dataclass(frozen=True)
class Purpose:
    """What a release is."""

    kind: str
    features: str = ""
    """Names the features that it is of."""
    classes: Sequence[str] = ()
    """The classes of its rows."""
    subject: str = ""
    """Names the model that it scores, or the masked sum that it was for."""
    cohort: Sequence[int] = ()
    groups: Groups = ()
    """The classes that its samples' labels did not tell apart."""


@dataclass(frozen=True)
class _Header:
    purpose: Purpose
    cost: float
    most: float


@dataclass(frozen=True)
class Release:
    file: Path
    purpose: Purpose
    cost: float
    """What each of its samples paid."""
    most: float
    """The most that one of them had then spent."""
    labels: Mapping[str, str] = field(repr=False)
    """Each sample's classes at the time, by its key."""
    outlines: Sequence[Outline] = field(repr=False)

    def read(self) -> Tensors:
        tensors = tensor_file.read(self.file, FORMAT)[0]
        del tensors[_SAMPLES]
        return tensors


@dataclass
class _Index:
    secret: str
    releases: int = 0
    listed: int = 0
    """How many of them the ledger has been told of."""


class Budget:
    def __init__(self, folder: Path, limit: float, fewest: int = 0) -> None:
        """`limit` is the cost that no sample may pass. `fewest` releases are known to have been made."""
        self.limit, self._folder, self._index_file = limit, folder, folder.with_suffix(".json")
        try:
            self._index, self.releases = self._read(fewest)
        except (DamagedFileError, FileNotFoundError) as error:
            cause = f"{error.filename} is missing." if isinstance(error, FileNotFoundError) else error
            raise InputError(
                f"This station's privacy budget cannot be read, so all of its samples count as spent. {cause} Restore "
                f"{folder} and {self._index_file.name} from their newest copy. With another --state the station would "
                "begin anew, and spend each sample a second time."
            ) from error

    def _read(self, fewest: int) -> tuple[_Index, list[Release]]:
        files = len(list(self._folder.glob("[0-9]*.safetensors")))
        if not (files or fewest or self._index_file.exists()):
            self._write(_Index(secrets.token_hex(16)))
        stored = storage.read_json(self._index_file, FORMAT)
        if not stored.pop_checksum():
            raise DamagedFileError(self._index_file, "it does not match its checksum")
        index = stored.parsed(_Index)
        # A kill may have come between a release and the index, so a file that it does not count is spent too.
        return index, [_release(self._file(number)) for number in range(max(index.releases, files, fewest))]

    def _file(self, number: int) -> Path:
        return self._folder / f"{number + 1:06}.safetensors"

    def _write(self, index: _Index) -> None:
        storage.write_json(self._index_file, FORMAT, storage.checksummed(vars(index)))

    def name_for(self, *content: object) -> str:
        """Return a name for something, which nobody else can work out or test a guess against."""
        return storage.fingerprint(self._index.secret, *content)

    def of_kind(self, kind: str, features: str = "") -> list[Release]:
        return [each for each in self.releases if (each.purpose.kind, each.purpose.features) == (kind, features)]

    def lacking(self, samples: Sequence[Sample], kind: str, features: str, cost: float) -> Array:
        """Return whether each sample is in no release of that kind yet, but for any that cost far less than this."""
        good_enough = (each for each in self.of_kind(kind, features) if each.cost >= _FAR_LESS * cost)
        done = {key for each in good_enough for key in each.labels}
        return np.array([sample.key not in done for sample in samples], bool)

    def spent(self, samples: Sequence[Sample]) -> Array:
        """Return what each has spent. It also answers for the samples that lay on its ground."""
        total = np.zeros(len(samples))
        for release in self.releases:
            has_paid = np.array([sample.key in release.labels for sample in samples], bool)
            has_paid[~has_paid] = lying_on(list(compress(samples, ~has_paid)), release.outlines)
            total += release.cost * has_paid
        return total

    def affords(self, samples: Sequence[Sample], cost: Array | float) -> Array:
        return np.asarray(self.spent(samples) + cost <= self.limit * (1 + 1e-9))

    def release(self, purpose: Purpose, samples: Sequence[Sample], cost: float, make: Callable[[], Tensors]) -> Release:
        """Charge the samples, and keep what `make` gives. If that raises or is killed, nothing is spent or shown."""
        if not self.affords(samples, cost).all():
            raise RuntimeError("a release would take samples past their limit")
        most = float((self.spent(samples) + cost).max(initial=0))
        listing = {
            "labels": {sample.key: labels_of(sample, purpose.classes) for sample in samples},
            "outlines": [outline for sample in samples for outline in sample.outlines],
        }
        packed = np.frombuffer(zlib.compress(json.dumps(listing).encode()), np.uint8)
        file, header = self._file(len(self.releases)), {"purpose": vars(purpose), "cost": cost, "most": most}
        tensor_file.write(file, FORMAT, {**make(), _SAMPLES: packed}, header)
        self.releases.append(_release(file))
        self._index.releases = len(self.releases)
        self._write(self._index)
        return self.releases[-1]

    def tell(self, listener: Callable[[Spend], None]) -> None:
        """Say what has been spent since the last time. After a kill it may be said twice, and is never left out."""
        news = self.releases[self._index.listed :]
        cost, most = sum(each.cost for each in news), max((each.most for each in self.releases), default=0.0)
        samples = len({key for each in news if each.cost for key in each.labels})
        listener(Spend(samples, _epsilon(cost), _epsilon(most), DELTA, len(self.releases)))
        if news:
            self._index.listed = self._index.releases = len(self.releases)
            self._write(self._index)


def labels_of(sample: Sample, classes: Sequence[str]) -> str:
    return "\n".join(sorted(class_key(classes[index]) for index in np.flatnonzero(sample.class_counts).tolist()))


def _epsilon(cost: float) -> float:
    return round(gaussian.epsilon_of(cost, DELTA), 4)


def _release(file: Path) -> Release:
    file.stat()  # The safetensors library does not name a file that is missing.
    tensors, stored = tensor_file.read(file, FORMAT)
    header, listing = stored.parsed(_Header), json.loads(zlib.decompress(tensors[_SAMPLES].tobytes()))
    ground = [Outline(sys.intern(frame), shape) for frame, shape in listing["outlines"]]
    return Release(file, header.purpose, header.cost, header.most, listing["labels"], ground)
