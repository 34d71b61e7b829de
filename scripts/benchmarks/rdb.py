"""Whether the RDB keeps up with a tickerplant fed as fast as it will go, and in how much memory."""

import time
from collections.abc import Callable
from typing import Any

import psutil

from retick.demo.market import SCHEMA, Market
from scripts.benchmarks.harness import Bench
from tests.support.commands import free_port, running
from tests.support.tickerplant import tickerplant_process
from tickcore.ipc.address import LOOPBACK, Address
from tickcore.ipc.client import Client
from tickcore.ipc.frames import MessageKind, call_of, frame
from tickcore.q.qtypes import DAY_NS
from tickcore.q.values import string, symbol
from tickcore.text.schema_file import format_schema

ROW_COUNT = 50_000_000
MESSAGE_ROWS = 100
BURST_ROWS = 200_000
SYM_COUNT = 5_000
SYMBOL_BYTES = 4
ROW_BYTES = sum(column.qtype.width_bytes or SYMBOL_BYTES for column in SCHEMA["trade"].columns)


def _burst() -> bytes:
    rows = Market(SYM_COUNT).trades(BURST_ROWS, 0, DAY_NS)
    updates = (rows.take(slice(at, at + MESSAGE_ROWS)) for at in range(0, BURST_ROWS, MESSAGE_ROWS))
    calls = (call_of(".u.upd", symbol("trade"), [*update.columns.values()]) for update in updates)
    return b"".join(frame(MessageKind.ASYNC, call) for call in calls)


def _await_status(client: Client, condition: Callable[[dict[str, Any]], bool]) -> dict[str, Any]:
    while not condition(status := client.call_json(".retick.status")):
        time.sleep(0.005)
    return status


def _cpu_s(process: Any) -> float:
    return float(sum(psutil.Process(process.pid).cpu_times()[:2]))


def run(bench: Bench) -> None:
    burst, burst_count = _burst(), bench.scaled(ROW_COUNT // BURST_ROWS)
    row_count, port = burst_count * BURST_ROWS, free_port()
    file, address = bench.folder / "rdb.q", Address(LOOPBACK, port)
    with tickerplant_process(bench.folder, format_schema(SCHEMA)) as tp, Client(tp.address) as feed:
        text = f"template:`DS_RDB\nport:{port}\ntickerplant:`::{tp.port}\n"
        with running(file, text, port) as process, Client(address) as rdb:
            empty = _await_status(rdb, lambda status: status["state"] == "live")
            idle_s = _cpu_s(process), _cpu_s(tp.process)
            started = time.perf_counter()
            for _ in range(burst_count):
                feed.write(burst)
            feed.request(string(".u.i"))
            logged_s = time.perf_counter() - started
            full = _await_status(rdb, lambda status: status["rows_total"] == row_count)
            held_s = time.perf_counter() - started
            cpu_ratio = (_cpu_s(process) - idle_s[0]) / (_cpu_s(tp.process) - idle_s[1])
            query_s = bench.best(lambda: rdb.request(string("select size wavg price by sym from trade")))
        started = time.perf_counter()
        with running(file, port=port), Client(address) as rdb:
            _await_status(rdb, lambda status: status["state"] == "live")
            restart_s = time.perf_counter() - started
    bench.figure(
        f"tickerplant, {row_count:,} rows at {MESSAGE_ROWS} a message", row_count / logged_s, "rows/s"
    )
    bench.target(
        "time until the RDB holds them / time until they are logged", held_s / logged_s, at_most=1.05
    )
    bench.figure("RDB's CPU time / tickerplant's", cpu_ratio)
    grown_bytes = full["resident_bytes"] - empty["resident_bytes"]
    bench.target(
        f"memory gained / raw size, at {ROW_BYTES} bytes a row",
        grown_bytes / row_count / ROW_BYTES,
        at_most=1.3,
    )
    bench.figure("VWAP by sym over all of them", query_s * 1000, "ms")
    bench.figure("restart, until it holds them again", restart_s, "s")
