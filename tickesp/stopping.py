"""Lets a tool finish what it is doing when it is told to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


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
