"""The bytes that open a connection, from both sides. No I/O.

The client sends `user:password`, a capability byte and NUL. The server answers with the capability that they
share, or hangs up. To log in by key, the client gives KEY_LOGIN as its password, and the server's one byte
comes last:

    server  CHALLENGE_BYTES random bytes
    client  a 16-bit big-endian length, then its signature of `signed_text`
"""

import re
from dataclasses import dataclass, field

from tickcore.errors import DataError
from tickcore.q.values import from_name, to_name

CAPABILITY = 3
"""Compression, timestamps and guids; no message over 2 GB."""

KEY_LOGIN = "retick-rsa-1"
CHALLENGE_BYTES = 32
MAX_HANDSHAKE_BYTES = 4096

_GREETING = re.compile(rb"([^\0-\x08\n-\x1f]*)([\x01-\x06]?)(\0?)")
_LENGTH_BYTES = 2


@dataclass(frozen=True)
class Greeting:
    user: str
    password: str = field(repr=False)
    capability: int = CAPABILITY

    def to_bytes(self) -> bytes:
        credentials = f"{self.user}:{self.password}" if self.password else self.user
        return from_name(credentials) + bytes([self.capability, 0])

    def acceptance(self) -> bytes:
        return bytes([min(self.capability, CAPABILITY)])


def read_greeting(data: memoryview) -> tuple[Greeting, int] | None:
    """The greeting and its length, or None until all of it is there. Other protocols are refused at once."""
    found = _GREETING.match(bytes(data[:MAX_HANDSHAKE_BYTES]))
    assert found
    if not found[3]:
        if found.end() < len(data):
            raise DataError("it did not open with a kdb+ handshake")
        return None
    user, _, password = to_name(found[1]).partition(":")
    return Greeting(user, password, ord(found[2] or b"\0")), found.end()


def signed_text(user: str, challenge: bytes) -> bytes:
    return from_name(f"{KEY_LOGIN}\0{user}\0") + challenge


def signature_bytes(signature: bytes) -> bytes:
    return len(signature).to_bytes(_LENGTH_BYTES) + signature


def read_signature(data: memoryview) -> tuple[bytes, int] | None:
    if len(data) < _LENGTH_BYTES:
        return None
    end = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES])
    if end > MAX_HANDSHAKE_BYTES:
        raise DataError("its signature is too long")
    return (bytes(data[_LENGTH_BYTES:end]), end) if len(data) >= end else None
