"""A federation's own certificate authority, which signs its kits."""

import ipaddress
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedrs_common import storage
from fedrs_common.credentials.kits import Kit, Party, Role, write_key
from fedrs_common.errors import InputError

FORMAT = 1
AUTHORITY_LIFE = timedelta(days=3650)
KIT_LIFE = timedelta(days=825)
# Certificates start this far in the past, for stations whose clocks run behind.
CLOCK_SLACK = timedelta(days=1)


@dataclass(frozen=True)
class Authority:
    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @classmethod
    def create(cls) -> "Authority":
        key = ec.generate_private_key(ec.SECP256R1())
        name = f"fedrs authority {secrets.token_hex(4)}"
        usage = x509.KeyUsage(
            digital_signature=False,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            key_cert_sign=True,
            crl_sign=True,
            encipher_only=False,
            decipher_only=False,
        )
        certificate = (
            _builder(name, key.public_key(), datetime.now(UTC) + AUTHORITY_LIFE)
            .issuer_name(_subject(name))
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .sign(key, hashes.SHA256())
        )
        return cls(key, certificate)

    @classmethod
    def load(cls, folder: Path) -> "Authority":
        try:
            storage.read_json(folder / "authority.json", FORMAT)
            key = load_pem_private_key((folder / "key.pem").read_bytes(), password=None)
            certificate = x509.load_pem_x509_certificate((folder / "ca.pem").read_bytes())
        except FileNotFoundError:
            raise InputError(
                f"There is no authority in {folder}. Work in the folder that `fedrs init` made, or give --authority."
            ) from None
        except (ValueError, TypeError) as error:
            raise InputError(f"The authority in {folder} is damaged ({error}). Restore it from a copy.") from error
        if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != certificate.public_key():
            raise InputError(f"The key in {folder} is not that of its ca.pem. Restore both from a copy.")
        return cls(key, certificate)

    @property
    def pem(self) -> bytes:
        return self.certificate.public_bytes(Encoding.PEM)

    def save(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True)
        (folder / "ca.pem").write_bytes(self.pem)
        write_key(folder / "key.pem", _pem(self.key))
        storage.write_json(folder / "authority.json", FORMAT, {})

    def issue(
        self,
        party: Party,
        folder: Path,
        coordinator: str,
        hosts: Iterable[str] = (),
        *,
        life: timedelta = KIT_LIFE,
        public_key: ec.EllipticCurvePublicKey | None = None,
    ) -> Kit:
        """Sign a kit for a new key, or for `public_key`. Only a server's kit can serve, and it names `hosts`."""
        key = ec.generate_private_key(ec.SECP256R1())
        until = min(datetime.now(UTC) + life, self.certificate.not_valid_after_utc)
        signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        builder = (
            _builder(str(party), public_key or key.public_key(), until)
            .issuer_name(self.certificate.subject)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(signer, critical=False)
        )
        uses = [ExtendedKeyUsageOID.CLIENT_AUTH]
        if party.role in (Role.COORDINATOR, Role.DATA_SERVER):
            uses.append(ExtendedKeyUsageOID.SERVER_AUTH)
            names = dict.fromkeys([party.role.tls_name, *hosts, "localhost", "127.0.0.1"])
            builder = builder.add_extension(x509.SubjectAlternativeName(map(_host, names)), critical=False)
        builder = builder.add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        certificate = builder.sign(self.key, hashes.SHA256()).public_bytes(Encoding.PEM)
        return Kit(folder, party, coordinator, self.pem, certificate, b"" if public_key else _pem(key))


def new_request(party: Party) -> tuple[bytes, bytes]:
    """Return a new key, and a request to sign it."""
    key = ec.generate_private_key(ec.SECP256R1())
    request = x509.CertificateSigningRequestBuilder(_subject(str(party))).sign(key, hashes.SHA256())
    return _pem(key), request.public_bytes(Encoding.PEM)


def requested_key(file: Path, party: Party) -> ec.EllipticCurvePublicKey:
    """Return a request's key, and nothing else of it. What the certificate says is the authority's choice."""
    cure = f"Make one on the station with `fedrs kit request {party.station}`."
    try:
        request = x509.load_pem_x509_csr(file.read_bytes())
    except (FileNotFoundError, ValueError):
        raise InputError(f"{file} is not a signing request. {cure}") from None
    key = request.public_key()
    if not (
        request.is_signature_valid and isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == "secp256r1"
    ):
        raise InputError(f"{file} is not signed by a P-256 key of its own. {cure}")
    if request.subject != _subject(str(party)):
        raise InputError(f"{file} is a request for {request.subject.rfc4514_string()}, not for {party}. Check the id.")
    return key


def hosts_of(certificate: x509.Certificate) -> list[str]:
    names = [ext.value for ext in certificate.extensions if isinstance(ext.value, x509.SubjectAlternativeName)]
    return [str(name.value) for alternatives in names for name in alternatives]


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _builder(name: str, key: ec.EllipticCurvePublicKey, until: datetime) -> x509.CertificateBuilder:
    return x509.CertificateBuilder(
        subject_name=_subject(name),
        public_key=key,
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime.now(UTC) - CLOCK_SLACK,
        not_valid_after=until,
    )


def _host(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        if not re.fullmatch(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?", name):
            raise InputError(f"{name!r} is neither a host name nor an IP address.") from None
        return x509.DNSName(name.encode("idna").decode())


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
