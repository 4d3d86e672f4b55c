"""The cryptography of secure aggregation: key agreement and mask streams."""

import hashlib
from collections.abc import Iterable, Mapping

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedrs_common.errors import FedrsError
from fedrs_common.tensors import Arrays, sha256
from fedrs_proto.v1 import secure_pb2 as pb

_BLOCK_BYTES = 1 << 17  # A block of values and one of mask fit in the cache together.
KEY_BYTES = 32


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
    return HKDF(hashes.SHA256(), KEY_BYTES, salt=None, info=purpose).derive(_shared_secret(private, public))


def pairwise(station: int, private: bytes, peer: int, public: bytes, sum: bytes) -> tuple[bytes, int]:
    """The key of the mask that two stations share, and the sign with which `station` adds it.

    It is bound to both ids. Otherwise a peer that advertised another's key would get the same mask as that one,
    and with opposite signs the two would cancel.
    """
    pair = b" of %d and %d" % (min(station, peer), max(station, peer))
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


def survivor_statement(sum: bytes, survivors: Iterable[int]) -> bytes:
    return b"fedrs survivors" + sum + repr(sorted(survivors)).encode()
