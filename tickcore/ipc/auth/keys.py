"""RSA keys, and signatures by PSS over SHA-256. This loads slowly: import it only when a key is used."""

from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tickcore.errors import UsageError

MIN_KEY_BITS = 2048

_PADDING = padding.PSS(padding.MGF1(hashes.SHA256()), padding.PSS.DIGEST_LENGTH)
_UNREADABLE = (ValueError, TypeError, UnsupportedAlgorithm)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read the key file {path}: {error.strerror}.") from error


def read_private_key(path: Path) -> rsa.RSAPrivateKey:
    try:
        key = serialization.load_pem_private_key(_read(path), None)
    except _UNREADABLE:
        key = None
    if not isinstance(key, rsa.RSAPrivateKey):
        raise UsageError(
            f"{path} is not an unencrypted RSA private key in PEM form. "
            "Make one with: openssl genrsa -out key.pem 3072"
        )
    return key


def read_public_key(path: Path) -> bytes:
    """The DER form of a PEM public key."""
    try:
        key = serialization.load_pem_public_key(_read(path))
    except _UNREADABLE:
        key = None
    if not isinstance(key, rsa.RSAPublicKey) or key.key_size < MIN_KEY_BITS:
        raise UsageError(
            f"{path} is not an RSA public key of at least {MIN_KEY_BITS} bits in PEM form. "
            "Make one with: openssl rsa -in key.pem -pubout -out key.pub"
        )
    return key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)


def sign(key: rsa.RSAPrivateKey, text: bytes) -> bytes:
    return key.sign(text, _PADDING, hashes.SHA256())


def is_signed(public_der: bytes, text: bytes, signature: bytes) -> bool:
    try:
        key = serialization.load_der_public_key(public_der)
        if not isinstance(key, rsa.RSAPublicKey):
            return False
        key.verify(signature, text, _PADDING, hashes.SHA256())
    except (InvalidSignature, *_UNREADABLE):
        return False
    return True
