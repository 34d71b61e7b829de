"""The tickerplant beside two relays: one feed of pre-encoded messages, and subscribers that only receive.

Feed, server and subscribers share the machine's cores. The tickerplant has its default settings.
"""

import selectors
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from retick.demo.market import SCHEMA, Market
from scripts.benchmarks.harness import RETICK, Bench
from tests.support.commands import free_port, is_listening, wait_until
from tickcore.ipc.address import Address
from tickcore.ipc.client import Client
from tickcore.ipc.frames import MessageKind, call_of, frame
from tickcore.q.values import Table, Value, symbol, symbols
from tickcore.text.schema_file import format_schema

OURS, RAW, DECODING = "Retick", "raw", "aiokdb"
_LAST = b"THE.LAST.ROW"
_TAIL_BYTES = 100
_BLOCK_MESSAGES = {1: 20_000, 100: 500}


def update(rows: Table, kind: MessageKind = MessageKind.ASYNC, table: str = "trade") -> bytes:
    data: list[Value] = [column[0] if len(rows) == 1 else column for column in rows.columns.values()]
    return frame(kind, call_of(".u.upd", symbol(table), data))


def updates(rows_per_message: int, count: int) -> bytes:
    rows = Market().trades(rows_per_message * count, 0, 10**9)
    starts = range(0, len(rows), rows_per_message)
    return b"".join(update(rows.take(slice(start, start + rows_per_message))) for start in starts)


@dataclass(frozen=True)
class Server:
    kind: str
    port: int

    def connect(self, subscribes: bool = False) -> socket.socket:
        link = socket.create_connection(("127.0.0.1", self.port))
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.sendall(b"\3\0" if self.kind == OURS else b"S" if subscribes else b"F")
        link.recv(1)
        if subscribes and self.kind == OURS:
            link.sendall(frame(MessageKind.SYNC, call_of(".u.sub", symbol(""), symbol(""))))
            link.recv(1 << 16)
        return link

    def row_count(self) -> int:
        with Client(Address("127.0.0.1", self.port)) as client:
            return int(client.call_json(".retick.status")["rows_total"])


@contextmanager
def serving(bench: Bench, kind: str) -> Iterator[Server]:
    folder, port = bench.folder / kind, free_port()
    folder.mkdir()
    command = [sys.executable, "-m", "scripts.benchmarks.relay", str(port), str(folder / "log"), kind]
    if kind == OURS:
        (folder / "sym.q").write_text(format_schema(SCHEMA))
        (folder / "tp.q").write_text(
            f"template:`DS_TP\nschemaFile:`:sym.q\nlogDirectory:`:logs\nport:{port}\n"
        )
        command = [RETICK, "run", str(folder / "tp.q")]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: is_listening(port), kind)
            yield Server(kind, port)
        finally:
            process.terminate()
    shutil.rmtree(folder)


def receive_all(subscribers: list[socket.socket]) -> None:
    buffer = memoryview(bytearray(1 << 20))
    with selectors.DefaultSelector() as selector:
        tails = dict.fromkeys(subscribers, b"")
        for link in subscribers:
            selector.register(link, selectors.EVENT_READ, link)
        while selector.get_map():
            for key, _ in selector.select():
                if not (count := key.data.recv_into(buffer)):
                    raise RuntimeError("a subscriber was disconnected")
                tails[key.data] = tails[key.data][-_TAIL_BYTES:] + buffer[max(0, count - _TAIL_BYTES) : count]
                if _LAST in tails[key.data]:
                    selector.unregister(key.data)


def message_rate(server: Server, rows_per_message: int, count: int, subscriber_count: int = 1) -> float:
    """Messages a second, from the first byte sent until every subscriber has the last row."""
    block_count = min(count, _BLOCK_MESSAGES[rows_per_message])
    block, repeats = updates(rows_per_message, block_count), count // block_count
    # A quote, so that it is not joined to the trades and ends the stream.
    last = update(Table(Market().quotes(1, 0, 1).columns | {"sym": symbols([_LAST])}), table="quote")
    rows_before = server.row_count() if server.kind == OURS else 0
    with ExitStack() as links:
        subscribers = [links.enter_context(server.connect(subscribes=True)) for _ in range(subscriber_count)]
        feed = links.enter_context(server.connect())
        sender = threading.Thread(target=lambda: [feed.sendall(data) for data in [*[block] * repeats, last]])
        started_s = time.perf_counter()
        sender.start()
        receive_all(subscribers)
        elapsed_s = time.perf_counter() - started_s
        sender.join()
    if server.kind == OURS:
        assert server.row_count() - rows_before == repeats * block_count * rows_per_message + 1
    return repeats * block_count / elapsed_s


def latencies_us(servers: list[Server], count: int) -> dict[str, list[float]]:
    """Each server's median and 99th percentile. They take turns, so that both meet the same noise."""
    message = updates(1, 1)
    samples: dict[str, list[float]] = {server.kind: [] for server in servers}
    with ExitStack() as links:
        pairs = {
            server.kind: [links.enter_context(server.connect(subscribes)) for subscribes in (True, False)]
            for server in servers
        }
        for _ in range(count):
            for kind, (subscriber, feed) in pairs.items():
                time.sleep(0.0003)
                started_ns = time.perf_counter_ns()
                feed.sendall(message)
                subscriber.recv(1 << 12)
                samples[kind].append((time.perf_counter_ns() - started_ns) / 1000)
    return {kind: np.percentile(taken, [50, 99]).tolist() for kind, taken in samples.items()}


def sync_rate(server: Server, feed_count: int, duration_s: float) -> float:
    message, reply_count = update(Market().trades(1, 0, 1), MessageKind.SYNC), 0
    with ExitStack() as links, selectors.DefaultSelector() as selector:
        for _ in range(feed_count):
            feed = links.enter_context(server.connect())
            selector.register(feed, selectors.EVENT_READ, feed)
            feed.sendall(message)
        started_s = time.perf_counter()
        while time.perf_counter() - started_s < duration_s:
            for key, _ in selector.select():
                assert key.data.recv(1 << 12).endswith(b"\x65\0")
                key.data.sendall(message)
                reply_count += 1
        return reply_count / (time.perf_counter() - started_s)


def run(bench: Bench) -> None:
    with serving(bench, RAW) as raw, serving(bench, OURS) as ours:
        latencies = latencies_us([raw, ours], bench.scaled(5000))
    rates = {}
    for kind in (RAW, OURS):
        with serving(bench, kind) as server:
            for rows, count in ((1, 8_000_000), (100, 160_000)):
                rates[kind, rows] = max(message_rate(server, rows, bench.scaled(count)) for _ in range(3))
    with serving(bench, DECODING) as server:
        for rows, count in ((1, 40_000), (100, 4000)):
            rates[DECODING, rows] = message_rate(server, rows, bench.scaled(count))
    for (kind, rows), rate in rates.items():
        bench.figure(f"{rows}-row messages, {kind if kind == OURS else kind + ' relay'}", rate, "messages/s")
    bench.target("1-row messages, share of the raw relay", rates[OURS, 1] / rates[RAW, 1], at_least=0.1)
    bench.target("100-row messages, share of the raw relay", rates[OURS, 100] / rates[RAW, 100], at_least=0.4)
    for kind, (median_us, p99_us) in latencies.items():
        bench.figure(f"latency of a lone message, {kind}, median", median_us, "us")
        bench.figure(f"latency of a lone message, {kind}, p99", p99_us, "us")
    bench.target("median latency over the raw relay's", latencies[OURS][0] / latencies[RAW][0], at_most=3)
    with serving(bench, OURS) as server:
        for feed_count in (1, 32):
            rate = sync_rate(server, feed_count, max(0.5, 3 * bench.scale))
            bench.figure(f"sync publishes, {feed_count} feed(s)", rate, "messages/s")
        for count in (1, 10, 100):
            rate = 100 * message_rate(server, 100, bench.scaled(20_000), count)
            bench.figure(f"100-row messages to {count} subscriber(s)", rate, "rows/s each")
