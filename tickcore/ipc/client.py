"""A blocking IPC client. One thread uses it; any thread may close it."""

from __future__ import annotations

import socket
import time
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, overload

from tickcore.errors import DataError, PeerError
from tickcore.ipc.address import Address, tune_socket, unix_socket_name
from tickcore.ipc.auth.login import ANONYMOUS, DEFAULT_TIMEOUT_S, Login, LoginRefused, link_error
from tickcore.ipc.frames import Frame, FrameReader, MessageKind, call_of, frame
from tickcore.q.values import Value
from tickcore.system.fs import Bytes

if TYPE_CHECKING:
    from tickcore.ipc.json_calls import A, JsonCall, R

_READ_BYTES = 1 << 20


class Client:
    """A failure of the link, a timeout included, raises PeerError and closes it. An error reply is QError."""

    def __init__(
        self, address: Address, login: Login = ANONYMOUS, timeout_s: float | None = DEFAULT_TIMEOUT_S
    ) -> None:
        self.address = address
        self.timeout_s = timeout_s
        self._reader = FrameReader()
        self._buffer = memoryview(bytearray(_READ_BYTES))
        self._pushed: deque[Frame] = deque()
        self._responses: deque[Frame] = deque()
        try:
            self._socket = _connect(address, login, timeout_s)
        except (OSError, UnicodeError) as error:
            raise link_error(address, error, timeout_s) from error

    def call(self, name: str, *arguments: Value) -> Value:
        return self.request(call_of(name, *arguments))

    @overload
    def call_json(self, call: JsonCall[A, R], argument: A | None = None) -> R: ...
    @overload
    def call_json(self, call: str, argument: object = None) -> Any: ...
    def call_json(self, call: JsonCall[Any, Any] | str, argument: object = None) -> Any:
        """Given only a call's name, it gives the reply as plain JSON, unchecked."""
        if isinstance(call, str):
            from tickcore.ipc.json_calls import JsonCall  # `retick query` starts sooner without msgspec.

            call = JsonCall(call, Any, Any)
        return call.read_reply(self.request(call.request(argument)))

    def request(self, value: Value) -> Value:
        self.write(frame(MessageKind.SYNC, value))
        return self.response()

    def send(self, value: Value) -> None:
        self.write(frame(MessageKind.ASYNC, value))

    def write(self, frames: Bytes) -> None:
        """Send whole, encoded messages."""
        try:
            self._socket.settimeout(self.timeout_s)
            self._socket.sendall(frames)  # type: ignore[arg-type,unused-ignore]
        except OSError as error:
            raise self._fail(error) from error

    def response(self) -> Value:
        """The reply to the oldest sync message that has had none. Pushed messages wait their turn."""
        try:
            return self._next(self._responses, self.timeout_s).value()
        except TimeoutError as error:
            raise self._fail(error) from error

    def receive_frame(self, timeout_s: float | None = None) -> Frame:
        """The next message that the server pushed. TimeoutError leaves the client usable."""
        return self._next(self._pushed, timeout_s)

    def receive_frames(self, timeout_s: float | None = None) -> list[Frame]:
        """That message, and all the others that have already been read."""
        frames = [self.receive_frame(timeout_s), *self._pushed]
        self._pushed.clear()
        return frames

    def _next(self, queue: deque[Frame], timeout_s: float | None) -> Frame:
        started_s = time.monotonic()
        left_s = timeout_s
        while not queue:
            if left_s is not None and left_s < 0:
                raise TimeoutError
            self._read(left_s)
            if timeout_s is not None:
                left_s = timeout_s - (time.monotonic() - started_s)
        return queue.popleft()

    def _read(self, timeout_s: float | None) -> None:
        try:
            self._socket.settimeout(None if timeout_s is None else max(timeout_s, 1e-6))
            count = self._socket.recv_into(self._buffer)
            if not count:
                raise EOFError
            for message in self._reader.feed(self._buffer[:count]):
                (self._responses if message.kind is MessageKind.RESPONSE else self._pushed).append(message)
        except (OSError, EOFError, DataError) as error:
            # A timeout with an error number is the kernel giving up on the peer, not our own wait ending.
            if isinstance(error, TimeoutError) and error.errno is None:
                raise
            raise self._fail(error) from error

    def _fail(self, error: Exception) -> PeerError:
        cause = EOFError() if self.is_closed else error
        self.close()
        return link_error(self.address, cause, self.timeout_s)

    @property
    def is_closed(self) -> bool:
        return self._socket.fileno() < 0

    def close(self) -> None:
        # Shutting down wakes a reading thread. The base class's method leaves TLS state to that thread.
        with suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _connect(address: Address, login: Login, timeout_s: float | None) -> socket.socket:
    context = login.tls_context(address)
    is_unix = address.scheme == "unix"
    if is_unix:
        link = socket.socket(socket.AF_UNIX)
    else:
        link = socket.create_connection((address.host, address.port), timeout_s)
    try:
        if is_unix:
            link.settimeout(timeout_s)
            link.connect(unix_socket_name(address.port))
        tune_socket(link)
        if context:
            link = context.wrap_socket(link, server_hostname=address.host)
        _log_in(link, address, login)
    except BaseException:
        link.close()
        raise
    return link


def _log_in(link: socket.socket, address: Address, login: Login) -> None:
    steps = login.steps(address)
    data, count = next(steps)
    with suppress(StopIteration):
        while True:
            link.sendall(data)
            answer = b""
            while len(answer) < count:
                if not (piece := link.recv(count - len(answer))):
                    raise LoginRefused(address)
                answer += piece
            data, count = steps.send(answer)
