"""The memory of servers that meet stuck subscribers, daily reloads, long histories and long strings."""

import datetime
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from hdb.format.headers import column_header, parted_index
from hdb.format.splay import COLUMN_LIST, encode_column_names
from hdb.format.sym_file import encode_names
from hdb.format.table_writer import TableWriter
from scripts.benchmarks.harness import RETICK, Bench
from tickcore.client.publisher import Publisher
from tickcore.errors import PeerError
from tickcore.ipc.address import Address
from tickcore.ipc.client import Client
from tickcore.q import wire
from tickcore.q.columns import column_of
from tickcore.q.qtypes import Attribute, QType, date_name
from tickcore.q.values import Table, Vector, string, symbol, symbols

FIRST_DAY = datetime.date(1920, 1, 1)
CAP_MB = (512 << 20) / 1e6
SCHEMA = "trade:([]time:`timespan$();sym:`symbol$();size:`long$())"


class Server:
    def __init__(self, process: subprocess.Popen[bytes], address: Address) -> None:
        self._process, self.address = process, address

    def peak_mb(self) -> float:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def connect(self) -> Client:
        """By Unix socket, so that the kernel takes little of what is sent to a client that does not read."""
        while True:
            try:
                return Client(self.address)
            except PeerError:
                if self._process.poll() is not None:
                    raise
                time.sleep(0.05)


@contextmanager
def served(folder: Path, parameters: Mapping[str, str]) -> Iterator[Server]:
    """The process runs in `folder`, which is deleted afterwards."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    file = folder / "process.q"
    file.write_text("".join(f"{name}:{value}\n" for name, value in {**parameters, "port": port}.items()))
    with subprocess.Popen([RETICK, "run", file], stderr=subprocess.DEVNULL) as process:
        try:
            yield Server(process, Address("127.0.0.1", port, scheme="unix"))
        finally:
            process.kill()
    shutil.rmtree(folder)


@contextmanager
def hdb_client(root: Path) -> Iterator[tuple[Server, Client]]:
    parameters = {"template": "`DS_HDB", "hdbDirectory": f"`:{root.name}"}
    with served(root.parent, parameters) as server, server.connect() as client:
        yield server, client


def new_root(bench: Bench, sym_count: int) -> Path:
    root = bench.folder / "server" / "hdb"
    root.mkdir(parents=True)
    (root / "sym").write_bytes(encode_names([b"S%d" % number for number in range(sym_count)]))
    return root


def table_folder(root: Path, day_number: int) -> Path:
    folder = root / date_name(FIRST_DAY + datetime.timedelta(day_number))
    folder.mkdir()
    return folder / "trade"


def write_day(folder: Path, counts: list[int], column_count: int) -> None:
    """So many rows of each of the first syms, and columns of longs."""
    folder.mkdir()
    keys, row_count = np.arange(len(counts)), sum(counts)
    header = column_header(QType.SYMBOL, row_count, Attribute.PARTED)
    (folder / "sym").write_bytes(
        header + keys.repeat(counts).tobytes() + b"".join(parted_index(keys, np.array(counts)))
    )
    names = [f"c{number}" for number in range(1, column_count)]
    for name in names:
        (folder / name).write_bytes(column_header(QType.LONG, row_count) + np.arange(row_count).tobytes())
    (folder / COLUMN_LIST).write_bytes(encode_column_names(["sym", *names]))


def stuck_subscribers(bench: Bench, stuck_count: int, update_rows: int, update_count: int) -> None:
    """Each takes a different half of the syms. One more takes them all, and must get every row."""
    folder = bench.folder / "server"
    folder.mkdir()
    (folder / "schema.q").write_text(SCHEMA)
    names = [f"S{number}" for number in range(100)]
    numbers, random = np.arange(update_rows), np.random.default_rng(0)
    rows = Table(
        {
            "time": Vector(QType.TIMESPAN, numbers),
            "sym": symbols(names).take(numbers % len(names)),
            "size": Vector(QType.LONG, numbers),
        }
    )
    parameters = {"template": "`DS_TP", "schemaFile": "`:schema.q", "logDirectory": "`:logs"}
    with served(folder, parameters) as server, ExitStack() as clients:
        for _ in range(stuck_count):
            half = symbols([names[0], *random.choice(names, len(names) // 2, replace=False).tolist()])
            clients.enter_context(server.connect()).call(".u.sub", symbol("trade"), half)
        healthy = clients.enter_context(server.connect())
        healthy.call(".u.sub", symbol("trade"), symbol(""))
        publisher = Publisher(healthy)
        for _ in range(update_count):
            publisher.publish("trade", rows, wait=False)
            healthy.receive_frame(60)
        label = f"tickerplant, {stuck_count:,} stuck subscribers, {update_rows:,} rows an update"
        bench.figure(label, server.peak_mb(), "MB")
        # The cap may be passed by a second's output, which is all that a healthy subscriber could be owed.
        bench.target("  its memory / the cap on queued output", server.peak_mb() / CAP_MB, at_most=3)


def daily_reloads(bench: Bench, sym_count: int, day_count: int) -> None:
    root, peaks_mb = new_root(bench, sym_count), []
    with hdb_client(root) as (server, client):
        for day in range(day_count):
            write_day(table_folder(root, day), [1, 1], 2)
            client.request(string("\\l ."))
            client.request(string("select from trade where date=last date"))
            peaks_mb.append(server.peak_mb())
    label = f"HDB of {sym_count:,} symbols: memory after {day_count} reloads"
    bench.figure(label, peaks_mb[-1], "MB")
    bench.target(label + " / after 3", peaks_mb[-1] / peaks_mb[2], at_most=1.25)


def long_history(bench: Bench, day_count: int) -> float:
    """Seconds a date. Every date's files are links to the first's, and large enough to be mapped."""
    root = new_root(bench, 2)
    first = table_folder(root, 0)
    write_day(first, [10, 40_000], 30)
    for day in range(1, day_count):
        shutil.copytree(first, table_folder(root, day), copy_function=os.link)
    with hdb_client(root) as (server, client):
        elapsed_s = bench.best(lambda: client.request(string("select from trade where sym=`S0")), 1)
        bench.figure(f"one sym over {day_count:,} dates of 30 columns", elapsed_s, "s")
        bench.figure("  the HDB's memory, with mapped pages", server.peak_mb(), "MB")
    return elapsed_s / day_count


def long_strings(bench: Bench, row_count: int) -> float:
    root = new_root(bench, 1)
    writer = TableWriter(table_folder(root, 0), row_count)
    items = wire.encode_items(column_of([string("x" * 10_000)] * 100))
    with writer.column("text", QType.LIST) as file:
        for _ in range(row_count // 100):
            file.append(items)
    writer.finish(["text"])
    with hdb_client(root) as (server, client):
        client.request(string("select[1] from trade"))
        bench.figure(f"select[1] over {row_count:,} strings of 10 KB", peak_mb := server.peak_mb(), "MB")
    return peak_mb


def run(bench: Bench) -> None:
    stuck_subscribers(bench, 100, 10_000, bench.scaled(150))
    stuck_subscribers(bench, 1000, 10_000, bench.scaled(15))
    stuck_subscribers(bench, 100, 2, bench.scaled(20_000))
    daily_reloads(bench, bench.scaled(500_000), 30)
    daily_reloads(bench, bench.scaled(5_000_000), 6)
    short, long = (long_history(bench, bench.scaled(count)) for count in (252, 2520))
    bench.target("time for each date, over ten times the dates", long / short, at_most=1.5)
    few, many = (long_strings(bench, 100 * bench.scaled(count)) for count in (100, 1000))
    bench.target("its memory, over ten times the strings", many / few, at_most=1.25)
