"""The cryptography of a masked sum: key agreement, mask streams and signed adverts."""

import hashlib
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

import numpy as np
from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from google.protobuf.message import DecodeError

from fedrs_common.credentials.kits import Kit, Party, Role, party_of
from fedrs_common.errors import FedrsError
from fedrs_common.tensors import Arrays, sha256
from fedrs_proto.v1 import secure_pb2 as pb

_BLOCK_BYTES = 1 << 17  # A block of values and one of mask fit in the cache together.
_KEY_BYTES = 32
_ECDSA = ec.ECDSA(hashes.SHA256())


class ProtocolError(FedrsError):
    """The other side broke a rule of secure aggregation."""


def sum_id(terms: bytes) -> bytes:
    return hashlib.sha256(terms).digest()


def parts_hash(parts: Mapping[str, Arrays]) -> bytes:
    return hashlib.sha256(" ".join(sha256(parts[name]) for name in sorted(parts)).encode()).digest()


def public_key(private: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(private).public_key().public_bytes_raw()


def _shared_secret(private: bytes, public: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(private).exchange(X25519PublicKey.from_public_bytes(public))


def agree(private: bytes, public: bytes, purpose: bytes) -> bytes:
    return HKDF(hashes.SHA256(), _KEY_BYTES, salt=None, info=purpose).derive(_shared_secret(private, public))


def pairwise(
    station: int, private: bytes, peer: int, public: bytes, sum: bytes, *, bound: bool = True
) -> tuple[bytes, int]:
    """The key of the mask that two stations share, and the sign with which `station` adds it.

    It is `bound` to both ids. Otherwise a peer that advertised another's key would get the same mask as that one,
    and with opposite signs the two would cancel. Only a sum that release 1 sealed is opened without.
    """
    pair = b" of %d and %d" % (min(station, peer), max(station, peer)) if bound else b""
    return agree(private, public, b"fedrs mask" + pair + sum), 1 if station < peer else -1


def require_distinct(private: bytes, keys: Mapping[int, pb.Keys]) -> None:
    """An X25519 key has several encodings, so it is the secrets that they agree on that are compared."""
    owners: dict[bytes, int] = {}
    for station, advertised in sorted(keys.items()):
        for public in (advertised.sealing, advertised.masking):
            first = owners.setdefault(_shared_secret(private, public), station)
            if first != station:
                raise ProtocolError(f"stations {first} and {station} advertise the same key")


def apply(tensors: Arrays, streams: Iterable[tuple[bytes, int]]) -> None:
    """Add or subtract each key's AES-256-CTR stream, in place, modulo the size of each tensor's integers."""
    ciphers = [(Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor(), sign) for key, sign in streams]
    zeros, stream = memoryview(bytes(_BLOCK_BYTES)), np.empty(_BLOCK_BYTES + 16, np.uint8)
    for name in sorted(tensors):
        if not tensors[name].flags.c_contiguous:
            raise ValueError(f"{name} is not contiguous, so a copy of it would be masked in its place")
        values = tensors[name].reshape(-1)
        per_block = _BLOCK_BYTES // values.itemsize
        for start in range(0, values.size, per_block):
            block = values[start : start + per_block]
            mask = stream[: block.nbytes].view(block.dtype)
            for cipher, sign in ciphers:
                cipher.update_into(zeros[: block.nbytes], stream.data)
                (np.add if sign > 0 else np.subtract)(block, mask, out=block)


def advertise(kit: Kit, keys: pb.Keys, context: bytes) -> pb.Advert:
    signer, serialised = load_pem_private_key(kit.key_pem, password=None), keys.SerializeToString()
    if not isinstance(signer, ec.EllipticCurvePrivateKey):
        raise ProtocolError("this kit's key cannot sign")
    return pb.Advert(
        certificate=x509.load_pem_x509_certificate(kit.certificate_pem).public_bytes(Encoding.DER),
        keys=serialised,
        signature=signer.sign(b"fedrs advert" + context + serialised, _ECDSA),
    )


def verified(advert: pb.Advert, station: int, authority_pem: bytes, context: bytes) -> pb.Keys:
    """Return the advert's keys, if that station of this federation signed them for this sum and these parts."""
    try:
        certificate = x509.load_der_x509_certificate(advert.certificate)
        certificate.verify_directly_issued_by(x509.load_pem_x509_certificate(authority_pem))
        signer = certificate.public_key()
        if party_of(certificate) != Party(Role.STATION, station):
            raise ValueError
        if datetime.now(UTC) > certificate.not_valid_after_utc:
            raise ProtocolError(f"the kit of station {station} has expired. Renew it with `fedrs kit renew`")
        if not isinstance(signer, ec.EllipticCurvePublicKey):
            raise TypeError
        signer.verify(advert.signature, b"fedrs advert" + context + advert.keys, _ECDSA)
        keys = pb.Keys.FromString(advert.keys)
        for public in (keys.sealing, keys.masking):
            agree(bytes(_KEY_BYTES), public, b"")  # Raises for a malformed key, or one of low order.
    except (
        ValueError,
        TypeError,
        LookupError,
        InvalidSignature,
        UnsupportedAlgorithm,
        x509.InvalidVersion,
        DecodeError,
    ):
        raise ProtocolError(f"the keys of station {station} are not signed by it for this sum and model") from None
    return keys


def survivor_statement(sum: bytes, survivors: Iterable[int]) -> bytes:
    return b"fedrs survivors" + sum + repr(sorted(survivors)).encode()
