"""A station's keys for one secure sum, signed by its kit."""

from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from google.protobuf.message import DecodeError

from fedrs_common.credentials.kits import Kit, Party, Role, party_of
from fedrs_common.privacy import masks
from fedrs_common.privacy.masks import ProtocolError
from fedrs_proto.v1 import secure_pb2 as pb

_ECDSA = ec.ECDSA(hashes.SHA256())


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
            masks.agree(bytes(masks.KEY_BYTES), public, b"")  # Raises for a malformed key, or one of low order.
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
