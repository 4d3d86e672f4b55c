"""A federation's own certificate authority, which signs its kits."""

import ipaddress
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedrs_common import storage
from fedrs_common.kits import Kit, Party, Role, write_key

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
            _builder(name, key, AUTHORITY_LIFE)
            .issuer_name(_subject(name))
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .sign(key, hashes.SHA256())
        )
        return cls(key, certificate)

    @property
    def pem(self) -> bytes:
        return self.certificate.public_bytes(Encoding.PEM)

    def save(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True)
        (folder / "ca.pem").write_bytes(self.pem)
        write_key(folder / "key.pem", _pem(self.key))
        storage.write_json(folder / "authority.json", FORMAT, {})

    def issue(self, party: Party, folder: Path, coordinator: str, hosts: Iterable[str] = ()) -> Kit:
        """Sign a kit. Only the two servers get one that can serve, and it names `hosts`."""
        key = ec.generate_private_key(ec.SECP256R1())
        signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        builder = (
            _builder(str(party), key, KIT_LIFE)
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
        return Kit(folder, party, coordinator, self.pem, certificate, _pem(key))


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _builder(name: str, key: ec.EllipticCurvePrivateKey, life: timedelta) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        subject_name=_subject(name),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - CLOCK_SLACK,
        not_valid_after=now + life,
    )


def _host(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name.encode("idna").decode())


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
