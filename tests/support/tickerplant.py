"""Tickerplants for tests: a real process, or one on a thread with its own clock and disk."""

import asyncio
import datetime
import errno
import threading
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.support.commands import free_port, running
from tests.support.logs import batches_of
from tickcore.client.publisher import Publisher
from tickcore.ipc.address import Address
from tickcore.ipc.client import Client
from tickcore.log.names import find_logs, in_order
from tickcore.log.read.reader import LogReader
from tickcore.log.read.sources import schema_of
from tickcore.protocol.events import Batch
from tickcore.protocol.messages import OUTLINE
from tickcore.q.qtypes import QType
from tickcore.q.values import Table, symbols, vector
from tickcore.service.process import run_process
from tickcore.system.clock import SYSTEM_CLOCK
from tickcore.system.fs import DISK, File, FileSystem
from tickerplant.parameters import TickerplantParameters
from tickerplant.process import Tickerplant, open_core

SCHEMA_TEXT = """\
trade:([]time:`timespan$();sym:`symbol$();price:`float$();size:`long$())
quote:([]time:`timespan$();sym:`symbol$();bid:`float$();ask:`float$())
"""


def trades(sizes, syms=("A",)):
    """Rows that are told apart by `size`. The syms repeat in turn."""
    sizes = np.array(list(sizes), np.int64)
    return Table(
        {
            "time": vector(QType.TIMESPAN, sizes),
            "sym": symbols(syms).take(np.arange(len(sizes)) % len(syms)),
            "price": vector(QType.FLOAT, sizes / 2),
            "size": vector(QType.LONG, sizes),
        }
    )


def logged(folder, table="trade", column="size"):
    """One column of all the logs in a folder, or of one log."""
    logs = in_order(find_logs([folder]))
    reader = LogReader(schema_of(logs), tables=[table])
    return [cell.value for log in logs for batch in batches_of(reader, log) for cell in batch.rows[column]]


def sizes_of(events):
    return [size for event in events if isinstance(event, Batch) for size in event.rows["size"].data.tolist()]


def take_until(events, is_last):
    """Events up to and including the first for which `is_last`, a class or a test, holds."""
    taken = []
    for event in events:
        taken.append(event)
        if isinstance(event, is_last) if isinstance(is_last, type) else is_last(event):
            return taken
    raise AssertionError(f"the events ended after {taken}")


def reaches(end, table="trade"):
    return lambda event: isinstance(event, Batch) and event.table == table and event.end >= end


@dataclass
class RunningTickerplant:
    port: int
    logs: Path
    process: object = None

    @property
    def address(self):
        return Address("127.0.0.1", self.port)

    def call_json(self, name, document=None):
        with Client(self.address) as client:
            return client.call_json(name, document)

    def status(self):
        return self.call_json(".retick.status")

    def history(self):
        return self.call_json(OUTLINE, datetime.date.max).lineage.current

    def publish(self, rows, table="trade"):
        with Client(self.address) as client:
            Publisher(client).publish(table, rows)


@contextmanager
def tickerplant_process(folder, schema=SCHEMA_TEXT, port=None, **q_parameters):
    """`retick run`, with parameters spelled as in its file. Its output goes to tp.log in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "schema.q").write_text(schema)
    port = port or free_port()
    settings = {"template": "`DS_TP", "schemaFile": "`:schema.q", "logDirectory": "`:logs", "port": port}
    text = "".join(f"{name}:{value}\n" for name, value in (settings | q_parameters).items())
    with running(folder / "tp.q", text, port) as process:
        yield RunningTickerplant(port, folder / "logs", process)


def tickerplant_parameters(folder, schema=SCHEMA_TEXT, **parameters):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "schema.q").write_text(schema)
    fixed = {"name": "tp", "schema_file": folder / "schema.q", "log_directory": folder / "logs", "port": 0}
    return TickerplantParameters.build(**fixed | parameters)


@contextmanager
def tickerplant_thread(folder, schema=SCHEMA_TEXT, clock=SYSTEM_CLOCK, fs=DISK, **parameters):
    """The same server in this process, which is far quicker to start. Parameters are in snake case."""
    opened, started, ended = Future(), Future(), Future()
    settings = tickerplant_parameters(folder, schema, **parameters)

    async def serve(tp):
        tickerplant = Tickerplant(tp)
        serving = asyncio.create_task(tickerplant.serve())
        while not (tickerplant.service.server.port or serving.done()):
            await asyncio.sleep(0.001)
        started.set_result((asyncio.get_running_loop(), tickerplant.service))
        await serving

    def run():
        try:
            opened.set_result(open_core(settings, fs, clock))  # The thread that makes a core owns it.
            ended.set_result(run_process(serve(opened.result())))
        except BaseException as error:
            for future in (ended, opened, started):
                if not future.done():
                    future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    with opened.result():
        loop, service = started.result()
        try:
            yield RunningTickerplant(service.server.port, folder / "logs", ended)
        finally:
            if not loop.is_closed():
                loop.call_soon_threadsafe(service.stop)
            ended.result(60)


class TroubledDisk(FileSystem):
    """Its logs can run out of room in mid-write, and their syncs can hang or fail."""

    def __init__(self):
        self.is_full, self.sync_error, self.synced_bytes = False, None, 0
        self.may_sync = threading.Event()
        self.may_sync.set()

    def open(self, path):
        file = super().open(path)
        return TroubledLog(self, file) if path.parent.name == "logs" else file


class TroubledLog(File):
    def __init__(self, disk, file):
        super().__init__(file.path, file.descriptor)
        self.disk = disk

    def write_at(self, offset_bytes, data):
        if self.disk.is_full:
            super().write_at(offset_bytes, data[:10])
            raise OSError(errno.ENOSPC, "No space left on device", str(self.path))
        super().write_at(offset_bytes, data)

    def sync(self):
        size_bytes = self.size_bytes
        assert self.disk.may_sync.wait(60)
        if self.disk.sync_error:
            raise OSError(self.disk.sync_error, "Input/output error", str(self.path))
        self.disk.synced_bytes = size_bytes
