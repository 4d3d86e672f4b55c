"""A kit: one party's certificate and key, the authority's certificate, and where the coordinator is."""

import logging
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from cryptography.x509.oid import NameOID

from fedrs_common import storage
from fedrs_common.errors import FedrsError, InputError
from fedrs_common.privacy.graph import SMALLEST_SUM

log = logging.getLogger(__name__)

FORMAT = 1
KITS_FOLDER = "kits"
EXPIRY_NOTICE = timedelta(days=60)
_MOMENT = "%F at %H:%M UTC"


class Role(StrEnum):
    COORDINATOR = "coordinator"
    DATA_SERVER = "data-server"
    ADMIN = "admin"
    STATION = "station"

    @property
    def tls_name(self) -> str:
        """The name that a server in this role proves, whatever address it was reached at."""
        return f"{self}.fedrs.internal"


@dataclass(frozen=True)
class Party:
    role: Role
    station: int | None = None

    def __str__(self) -> str:
        """The certificate's common name, and the name of the kit's folder."""
        return str(self.role) if self.station is None else f"{self.role}-{self.station}"

    @classmethod
    def named(cls, name: str) -> "Party":
        role, _, number = name.rpartition("-")
        if role == Role.STATION and number.isdecimal():
            return cls(Role.STATION, int(number))
        if name == Role.STATION:
            raise ValueError("a station's name must end in its id")
        return cls(Role(name))


def party_of(certificate: x509.Certificate) -> Party:
    return Party.named(str(certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)[0].value))


@dataclass(frozen=True)
class Policy:
    """What a station insists on, whatever the coordinator's plan says."""

    require_secure_aggregation: bool = False
    min_cohort: int = SMALLEST_SUM
    """The fewest survivors of a masked sum."""
    allow_exact: bool = False
    """Whether statistics of its own images may leave with no noise."""


@dataclass(frozen=True)
class Kit:
    folder: Path
    party: Party
    coordinator: str
    authority_pem: bytes
    certificate_pem: bytes
    key_pem: bytes = field(repr=False)
    policy: Policy = Policy()

    @property
    def certificate(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self.certificate_pem)

    def expiry_message(self) -> str | None:
        """If the kit has expired, say so, with the cure."""
        expires, now = self.certificate.not_valid_after_utc, datetime.now(UTC)
        if now <= expires:
            return None
        name = self.party.role if self.party.station is None else self.party.station
        cure = f"get a new kit, which `fedrs kit renew {name}` makes, and start again with it"
        if now > x509.load_pem_x509_certificate(self.authority_pem).not_valid_after_utc:
            cure = "make a new federation with `fedrs init`, as the authority has expired too"
        return f"The kit {self.folder} expired on {expires:{_MOMENT}}. If this machine's clock is right, {cure}."

    def require_unexpired(self) -> None:
        if message := self.expiry_message():
            raise InputError(message)

    def save(self) -> None:
        """A kit that was signed on request has no key: that stayed on its station."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.folder / "ca.pem").write_bytes(self.authority_pem)
        (self.folder / "cert.pem").write_bytes(self.certificate_pem)
        if self.key_pem:
            write_key(self.folder / "key.pem", self.key_pem)
        storage.write_json(self.folder / "kit.json", FORMAT, {"coordinator": self.coordinator, **asdict(self.policy)})


def write_key(path: Path, pem: bytes) -> None:
    path.touch(mode=0o600, exist_ok=False)
    path.write_bytes(pem)


def expiry_warning(whose: object, expires: datetime) -> str | None:
    left = expires - datetime.now(UTC)
    if left > EXPIRY_NOTICE:
        return None
    state = "expired on" if left < timedelta(0) else "is valid until"
    return f"The kit of {whose} {state} {expires:%F}. Renew it with `fedrs kit renew`, and restart its program."


def find(party: Party, given: Path | None, home: Path) -> Kit:
    """Load the kit of `party`, from `given` or else from the federation's folder."""
    folder = given or home / KITS_FOLDER / str(party)
    if not folder.is_dir():
        raise InputError(
            f"There is no kit for {party} at {folder}. Work in the folder that `fedrs init` made, "
            "make one there with `fedrs kit add`, or name a kit with --kit."
        )
    kit = load(folder)
    if kit.party != party:
        raise InputError(f"The kit {folder} belongs to {kit.party}, not to {party}. Use the kit of {party}.")
    if warning := expiry_warning(party, kit.certificate.not_valid_after_utc):
        log.warning("%s", warning)
    if (folder / "key.pem").stat().st_mode & 0o004:
        log.warning("Every user of this machine can read the key in %s. Run: chmod 600 %s", folder, folder / "key.pem")
    return kit


def load(folder: Path) -> Kit:
    cure = "Get a fresh copy of the kit from whoever runs the federation."
    try:
        settings = storage.read_json(folder / "kit.json", FORMAT)
        authority, certificate, key = ((folder / f"{n}.pem").read_bytes() for n in ("ca", "cert", "key"))
        parsed = x509.load_pem_x509_certificate(certificate)
        issuer = x509.load_pem_x509_certificate(authority)
        public_key = load_pem_private_key(key, password=None).public_key()
        policy = Policy(bool(settings["require_secure_aggregation"]), int(settings["min_cohort"]))
        policy = replace(policy, allow_exact=settings.get("allow_exact") is True)
        kit = Kit(folder, party_of(parsed), settings["coordinator"], authority, certificate, key, policy)
    except FileNotFoundError as error:
        raise InputError(f"The kit {folder} lacks {Path(error.filename).name}. {cure}") from error
    except (ValueError, TypeError, LookupError) as error:
        raise InputError(f"The kit {folder} is damaged ({error}). {cure}") from error
    try:
        parsed.verify_directly_issued_by(issuer)
    except (ValueError, InvalidSignature):
        raise InputError(f"The certificate in {folder} is from another authority than its ca.pem. {cure}") from None
    if public_key != parsed.public_key():
        raise InputError(f"The key in {folder} does not belong to its certificate. {cure}")
    if (now := datetime.now(UTC)) < parsed.not_valid_before_utc:
        # Not bad input: a clock that is behind after a boot is soon set, so a supervisor should try again.
        raise FedrsError(
            f"The kit {folder} is not valid until {parsed.not_valid_before_utc:{_MOMENT}}, "
            f"and this machine's clock says {now:{_MOMENT}}. Set the clock, and start again."
        )
    kit.require_unexpired()
    return kit
