"""The tickerplant's baselines: append what a feed sends to a file, sync it as often as we do, forward it.

    python -m scripts.benchmarks.relay PORT FILE raw|aiokdb

A client's first byte says whether it is a feed (F) or a subscriber (S), and is echoed.
"""

import asyncio
import os
import sys
from typing import cast

import uvloop
from aiokdb import b9, d9

from tickcore.ipc.server.read_buffer import READ_BYTES
from tickerplant.parameters import TickerplantParameters

_BUFFER = memoryview(bytearray(READ_BYTES))


class Relay(asyncio.BufferedProtocol):
    def __init__(self, log: int, subscribers: list[asyncio.Transport]) -> None:
        self._log, self._subscribers = log, subscribers
        self._is_greeted = False
        self._partial = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._transport in self._subscribers:
            self._subscribers.remove(self._transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        return _BUFFER

    def buffer_updated(self, nbytes: int) -> None:
        data = bytes(_BUFFER[:nbytes])
        if self._is_greeted:
            self.take(data)
            return
        self._is_greeted = True
        if data == b"S":
            self._subscribers.append(self._transport)
        self._transport.write(data)

    def take(self, data: bytes) -> None:
        os.write(self._log, data)
        for subscriber in self._subscribers:
            subscriber.write(data)


class DecodingRelay(Relay):
    def take(self, data: bytes) -> None:
        data, at, messages = self._partial + data, 0, []
        while at + 8 <= len(data) and (end := at + int.from_bytes(data[at + 4 : at + 8], "little")) <= len(
            data
        ):
            messages.append(b9(d9(data[at:end])))
            at = end
        self._partial = data[at:]
        super().take(b"".join(messages))


async def serve(port: str, path: str, kind: str) -> None:
    log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    subscribers: list[asyncio.Transport] = []
    relay = {"raw": Relay, "aiokdb": DecodingRelay}[kind]
    await asyncio.get_running_loop().create_server(lambda: relay(log, subscribers), "127.0.0.1", int(port))
    while True:
        await asyncio.sleep(TickerplantParameters.model_fields["sync_interval"].default / 1000)
        await asyncio.to_thread(os.fdatasync, log)


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
