"""What the ESP commands share: the options that reach a tickerplant, and stopping cleanly on a signal."""

from __future__ import annotations

import getpass
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tickcore.errors import UsageError

if TYPE_CHECKING:
    from tickesp.server import EspServer

PROJECT_FORM = "[HOST:]PORT[/WORKSPACE/PROJECT]"

Project = Annotated[str, typer.Option("-p", metavar=PROJECT_FORM, help="The tickerplant.")]
Credentials = Annotated[
    str | None,
    typer.Option("-c", metavar="USER[:PASSWORD]", help="Log in. Without a password or -k, asks for one."),
]
Encrypt = Annotated[bool, typer.Option("-e", help="Use TLS, and verify the tickerplant's certificate.")]
KeyFile = Annotated[
    Path | None, typer.Option("-k", metavar="FILE", help="Log in with this private RSA key, not a password.")
]
CaFile = Annotated[
    Path | None,
    typer.Option("--ca-file", metavar="FILE", help="Use TLS, trusting these certificates, not the system's."),
]
Spare = Annotated[
    str | None, typer.Option("-H", metavar="[HOST:]PORT", help="The hot spare to fail over to.")
]


def server_of(
    project: str,
    credentials: str | None,
    encrypt: bool,
    key_file: Path | None,
    ca_file: Path | None = None,
    spare: str | None = None,
) -> EspServer:
    from tickcore.ipc.auth.login import Login
    from tickesp.server import EspServer

    user, colon, password = (credentials or "").partition(":")
    if key_file is not None and not user:
        raise UsageError("-k needs the name of the key's user. Add -c USER.")
    if user and not colon and key_file is None:
        try:
            password = getpass.getpass(f"Password for {user}: ")
        except EOFError:
            raise UsageError("no password was given. Type one, or use -c USER:PASSWORD or -k.") from None
    return EspServer.of(project, spare, Login(user, password, key_file, encrypt, ca_file))


@contextmanager
def stop_requested() -> Iterator[threading.Event]:
    """The first SIGINT or SIGTERM sets the event. A second acts as it would have."""
    is_requested = threading.Event()
    previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def request(*_: object) -> None:
        restore()
        is_requested.set()

    for number in previous:
        signal.signal(number, request)
    try:
        yield is_requested
    finally:
        restore()
