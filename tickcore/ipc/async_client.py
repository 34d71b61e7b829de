"""An IPC client for asyncio, for requests. Subscribers use the blocking one, on a thread."""

import asyncio
from collections import deque
from contextlib import suppress
from typing import Self

from tickcore.errors import DataError, PeerError
from tickcore.ipc.address import Address, tune_socket, unix_socket_name
from tickcore.ipc.auth.login import ANONYMOUS, DEFAULT_TIMEOUT_S, Login, LoginRefused, link_error
from tickcore.ipc.frames import Frame, FrameReader, MessageKind, call_of, frame
from tickcore.ipc.json_calls import A, JsonCall, R
from tickcore.q.values import Value

_READ_BYTES = 1 << 20


class AsyncClient:
    """A failure of the link, a timeout included, raises PeerError and closes it. An error reply is QError."""

    def __init__(
        self,
        address: Address,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        timeout_s: float | None,
    ) -> None:
        self.address = address
        self.timeout_s = timeout_s
        self._writer = writer
        self._waiting: deque[asyncio.Future[Frame | None]] = deque()
        self._closed = asyncio.Event()
        self._cause: Exception = EOFError()
        self._reading = asyncio.create_task(self._read(reader))

    @classmethod
    async def open(
        cls, address: Address, login: Login = ANONYMOUS, timeout_s: float | None = DEFAULT_TIMEOUT_S
    ) -> Self:
        try:
            async with asyncio.timeout(timeout_s):
                return cls(address, *await _connect(address, login), timeout_s)
        except asyncio.IncompleteReadError:
            raise LoginRefused(address) from None
        except (OSError, UnicodeError) as error:
            raise link_error(address, error, timeout_s) from error

    async def call(self, name: str, *arguments: Value) -> Value:
        return await self.request(call_of(name, *arguments))

    async def call_json(self, call: JsonCall[A, R], argument: A | None = None) -> R:
        return call.read_reply(await self.request(call.request(argument)))

    async def request(self, value: Value) -> Value:
        """Replies come in order, so one slow request delays those behind it."""
        if self._writer.is_closing():
            raise self._error()
        self._writer.write(frame(MessageKind.SYNC, value))
        reply: asyncio.Future[Frame | None] = asyncio.get_running_loop().create_future()
        self._waiting.append(reply)
        try:
            response = await asyncio.wait_for(reply, self.timeout_s)
        except TimeoutError as error:
            self._fail(error)
            response = None
        if response is None:
            raise self._error()
        return response.value()

    async def _read(self, reader: asyncio.StreamReader) -> None:
        frames = FrameReader()
        try:
            while data := await reader.read(_READ_BYTES):
                for message in frames.feed(data):
                    if message.kind is not MessageKind.RESPONSE or not self._waiting:
                        raise DataError("it sent a message that nothing asked for")
                    if not (reply := self._waiting.popleft()).done():
                        reply.set_result(message)
            self._fail(EOFError())
        except (OSError, DataError) as error:
            self._fail(error)

    def _error(self) -> PeerError:
        return link_error(self.address, self._cause, self.timeout_s)

    def _fail(self, cause: Exception) -> None:
        if not self.is_closed:
            self._cause = cause
            self._writer.transport.abort()
            self.close()

    @property
    def is_closed(self) -> bool:
        return self._closed.is_set()

    async def wait_closed(self) -> None:
        await self._closed.wait()

    def close(self) -> None:
        self._closed.set()
        self._reading.cancel()
        self._writer.close()
        while self._waiting:
            if not (reply := self._waiting.popleft()).done():
                reply.set_result(None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


async def _connect(address: Address, login: Login) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    steps = login.steps(address)
    data, count = next(steps)
    if address.scheme == "unix":
        reader, writer = await asyncio.open_unix_connection(unix_socket_name(address.port), limit=_READ_BYTES)
    else:
        context = login.tls_context(address)
        reader, writer = await asyncio.open_connection(
            address.host, address.port, ssl=context, limit=_READ_BYTES
        )
    try:
        if link := writer.get_extra_info("socket"):
            tune_socket(link)
        with suppress(StopIteration):
            while True:
                writer.write(data)
                data, count = steps.send(await reader.readexactly(count))
    except BaseException:
        writer.transport.abort()
        raise
    return reader, writer
