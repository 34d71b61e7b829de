"""Who a client says it is, and its side of the handshake, shared by the blocking and async clients."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tickcore.errors import PeerError, UsageError
from tickcore.ipc.address import Address
from tickcore.ipc.handshake import CHALLENGE_BYTES, KEY_LOGIN, Greeting, signature_bytes, signed_text

if TYPE_CHECKING:
    import ssl

DEFAULT_TIMEOUT_S = 30.0


class LoginRefused(PeerError):
    """The server hung up during the handshake, which is how kdb+ refuses a login."""

    def __init__(self, address: Address) -> None:
        super().__init__(
            f"{address} refused the login. Check the user, the password or key, and whether it expects TLS. "
            "A Retick server with no usersFile lets in only its own account and root."
        )


@dataclass(frozen=True)
class Login:
    """An address's own user and password take the place of these."""

    user: str = ""
    password: str = field(default="", repr=False)
    key_file: Path | None = None
    tls: bool = False
    ca_file: Path | None = None

    def tls_context(self, address: Address) -> ssl.SSLContext | None:
        if address.scheme == "unix" or not (self.tls or self.ca_file or address.scheme == "tcps"):
            return None
        import ssl

        try:
            return ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise UsageError(f"cannot load certificates from {self.ca_file}: {error.strerror}.") from error

    def steps(self, address: Address) -> Generator[tuple[bytes, int], bytes, None]:
        """Yields bytes to send, and how many to read and send back in. It ends when the login is accepted."""
        user = address.user or self.user
        if self.key_file is None or address.password:
            password = address.password or (self.password if user == self.user else "")
            yield Greeting(user, password).to_bytes(), 1
            return
        from tickcore.ipc.auth import keys

        key = keys.read_private_key(self.key_file)
        challenge = yield Greeting(user, KEY_LOGIN).to_bytes(), CHALLENGE_BYTES
        yield signature_bytes(keys.sign(key, signed_text(user, challenge))), 1


ANONYMOUS = Login()


def link_error(address: Address, error: Exception, timeout_s: float | None) -> PeerError:
    """What to tell the user when a connection fails, or its bytes make no sense."""
    if isinstance(error, TimeoutError) and timeout_s is not None:
        return PeerError(f"{address} did not answer within {timeout_s:g} s.")
    if isinstance(error, ConnectionRefusedError):
        return PeerError(f"nothing is listening at {address}. Check the address, and that the process is up.")
    if isinstance(error, EOFError):
        return PeerError(f"the connection to {address} is closed.")
    return PeerError(f"the connection to {address} failed: {getattr(error, 'strerror', None) or error}.")
