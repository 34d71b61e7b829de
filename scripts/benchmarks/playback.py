"""esp_playback into a real tickerplant, every row acknowledged as synced, beside Arrow's CSV reader alone."""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from retick.demo.market import SCHEMA, Market
from scripts.benchmarks.harness import RETICK, Bench
from tickcore.ipc.address import LOOPBACK, Address
from tickcore.ipc.client import Client
from tickcore.q.qtypes import DAY_NS
from tickcore.q.schema import TableSchema
from tickcore.text.schema_file import format_schema
from tickesp.text.buffers import joined
from tickesp.text.writing import Delimited, Format, Xml

QUOTE = SCHEMA["quote"]
BOOK = replace(
    QUOTE, name="book", columns=(QUOTE.columns[1], QUOTE.columns[0], *QUOTE.columns[2:]), key_count=1
)

_PARSE = """
import sys, time
from pyarrow import csv
started = time.perf_counter()
table = csv.read_csv(sys.argv[1], csv.ReadOptions(autogenerate_column_names=True))
print(time.perf_counter() - started)
assert str(table.schema[2].type) == "timestamp[ns]"
"""


def _write(path: Path, form: Format, table: TableSchema, row_count: int) -> Path:
    """The rows' times are a millisecond apart on average."""
    market, start_ns, step = Market(5000), 8767 * DAY_NS, 250_000
    with path.open("wb") as file:
        for first in range(0, row_count, step):
            count = min(step, row_count - first)
            rows = market.quotes(count, start_ns + first * 10**6, start_ns + (first + count) * 10**6)
            file.write(joined(form.lines(table, rows, np.full(count, ord("p"), np.uint8))).tobytes())
    return path


@contextmanager
def _tickerplant(folder: Path) -> Iterator[Address]:
    with socket.create_server((LOOPBACK, 0)) as probe:
        address = Address(LOOPBACK, probe.getsockname()[1])
    (folder / "schema.q").write_text(format_schema({"quote": QUOTE, "book": BOOK}))
    (folder / "tp.q").write_text(
        f"template:`DS_TP\nschemaFile:`:schema.q\nlogDirectory:`:logs\nport:{address.port}\n"
    )
    with subprocess.Popen([RETICK, "run", folder / "tp.q"], stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None and not _is_listening(address):
                time.sleep(0.05)
            yield address
        finally:
            process.terminate()


def _is_listening(address: Address) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((address.host, address.port)) == 0


def _logged_count(address: Address) -> int:
    with Client(address) as client:
        return sum(client.call_json(".retick.status")["synced"].values())


def _paced_s(address: Address, source: Path, row_count: int, rate: str) -> float:
    """From the first row to the last, as the tickerplant counts them."""
    before = _logged_count(address)
    command = [RETICK, "playback", "-p", str(address), "-C", str(source), "-R", rate]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:

        def reached_at_s(count: int) -> float:
            while True:
                has_ended = process.poll() is not None
                if _logged_count(address) - before >= count:
                    return time.perf_counter()
                if has_ended:
                    raise RuntimeError(f"-R {rate}: fewer than {count} rows were logged")
                time.sleep(0.01)

        started_s = reached_at_s(1)
        return reached_at_s(row_count) - started_s


def run(bench: Bench) -> None:
    many, few = bench.scaled(20_000_000), bench.scaled(2_000_000)
    quotes = _write(bench.folder / "quote.csv", Delimited(), QUOTE, many)
    parse = [sys.executable, "-c", _PARSE, str(quotes)]
    arrow_rate = many / min(float(subprocess.check_output(parse)) for _ in range(2))
    bench.figure(
        f"pyarrow.csv.read_csv of {many:,} quotes, all cores, without start-up", arrow_rate, "rows/s"
    )
    with _tickerplant(bench.folder) as address:

        def play(label: str, source: str, row_count: int, *flags: str) -> float:
            before = _logged_count(address)
            usage = bench.command([RETICK, "playback", "-p", address, "-C", source, *flags])
            if (logged := _logged_count(address) - before) != row_count:
                raise RuntimeError(f"{label}: {logged} rows were logged, not {row_count}")
            bench.figure(f"{label} (peak {usage.peak_mb:.0f} MB)", row_count / usage.wall_s, "rows/s")
            return row_count / usage.wall_s

        rate = max(
            play("delimited to a keyless stream, whole process", f"espdlm:{quotes}", many) for _ in range(2)
        )
        bench.target("delimited playback / pyarrow alone", rate / arrow_rate, at_least=1 / 3)
        some = _write(bench.folder / "some.csv", Delimited(), QUOTE, few)
        play("delimited, -w 1024", f"espdlm:{some}", few, "-w", "1024")
        play(
            "XML to a keyless stream", f"espxml:{_write(bench.folder / 'quote.xml', Xml(), QUOTE, few)}", few
        )
        book = _write(bench.folder / "book.csv", Delimited(), BOOK, few)
        play("delimited upserts to a window of 5,000 keys", f"espdlm:{book}", few)
        play("the same in transactions of 64", f"espdlm:{book}", few, "-t", "64")
        paced = _write(bench.folder / "paced.csv", Delimited(), QUOTE, 100_000)
        for pace in "10000:1000", "time:10":
            error_percent = abs(_paced_s(address, paced, 100_000, pace) / 10 - 1) * 100
            bench.target(f"-R {pace}: error over 10 s, in percent", error_percent, at_most=2)
