"""Shamir's secret sharing, for secrets of 32 bytes."""

import secrets
from collections.abc import Iterable, Mapping

SECRET_BYTES, SHARE_BYTES = 32, 33
_PRIME = 2**256 + 297


def split(secret: bytes, holders: Iterable[int], threshold: int) -> dict[int, bytes]:
    """Any `threshold` of the shares give the secret back, and fewer say nothing of it."""
    coefficients = [*(secrets.randbelow(_PRIME) for _ in range(threshold - 1)), int.from_bytes(secret)]
    shares = {}
    for holder in holders:
        value = 0
        for coefficient in coefficients:
            value = (value * (holder + 1) + coefficient) % _PRIME  # The secret lies at 0, and ids start there.
        shares[holder] = value.to_bytes(SHARE_BYTES)
    return shares


def combine(shares: Mapping[int, bytes]) -> bytes:
    """Too few shares, or a wrong one, give a wrong secret. The caller checks it."""
    secret = 0
    for holder, share in shares.items():
        numerator = denominator = 1
        for other in shares.keys() - {holder}:
            numerator = numerator * (other + 1) % _PRIME
            denominator = denominator * (other - holder) % _PRIME
        secret += int.from_bytes(share) * numerator * pow(denominator, -1, _PRIME)
    return (secret % _PRIME).to_bytes(SHARE_BYTES)[-SECRET_BYTES:]
