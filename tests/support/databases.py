"""Small databases, written without going through a log."""

import datetime
import math
import struct
from pathlib import Path

import numpy as np

from hdb.format.manifest import Origin, SourceLog
from hdb.format.mapped_file import StoredFile
from hdb.format.splay import SplayedTable
from hdb.format.sym_file import Domains
from hdb.intraday.writer import IntradayWriter
from hdb.read.by_sym import dates_of
from hdb.write.store import Store
from tickcore.log.sequences import UNNAMED, Span
from tickcore.q import wire
from tickcore.q.columns import concat_tables
from tickcore.q.qtypes import QType
from tickcore.q.schema import TableSchema
from tickcore.q.values import Symbols, Table, Vector, symbols, vector
from tickcore.system.fs import DISK, FileSystem

DAY = datetime.date(2024, 1, 2)


class Killed(BaseException):
    """Stands for SIGKILL: the product does not catch it."""


class Mortal(FileSystem):
    """Fails at its nth change to the disk, and at every one after. It skips syncs, as it cuts no power."""

    def __init__(self, step_count=math.inf, failure=None):
        self.has_failed = False
        self._steps_left, self._failure = step_count, failure
        for name in ("make_folder", "rename", "exchange", "link", "remove"):
            setattr(self, name, self._counted(getattr(self, name)))
        self.sync_folder = self.sync_everything = lambda path: None

    def _counted(self, change):
        def counted(*arguments):
            self._steps_left -= 1
            if self._steps_left < 0:
                self.has_failed = True
                raise self._failure or Killed()
            return change(*arguments)

        return counted

    def _open(self, path, flags, mode):
        file = super()._open(path, flags, mode)
        file.write_at, file.truncate = self._counted(file.write_at), self._counted(file.truncate)
        file.sync = file.start_writeback = lambda: None
        return file


def trades(syms, first=1, **more):
    """One row for each of the space-separated `syms`, with sizes counting up from `first`."""
    names = syms.split()
    sizes = np.arange(first, first + len(names))
    return Table(
        {
            "time": vector(QType.TIMESPAN, sizes * 10**9),
            "sym": symbols(names),
            "price": vector(QType.FLOAT, sizes + 0.5),
            "size": vector(QType.LONG, sizes),
            **more,
        }
    )


def by_sym(table):
    if "sym" not in table.columns:
        return table
    names = table["sym"].tolist()
    return table.take(np.array(sorted(range(len(table)), key=names.__getitem__), np.int64))


def write_table(writer, table, store, parted="sym"):
    """Write and finish a table, which is already grouped by its `parted` column."""
    for name, column in table.columns.items():
        if isinstance(column, Symbols):
            column = column.compact()
            stored = store.enumerate(column.names)[column.codes]
        else:
            stored = column.data if isinstance(column, Vector) else wire.encode_items(column)
        if name == parted and isinstance(column, Symbols):
            starts = np.flatnonzero(np.diff(stored, prepend=-1))
            writer.parted(name, stored[starts], np.diff(starts, append=len(stored)))
        else:
            with writer.column(name, column.qtype) as file:
                file.append(stored)
    writer.finish(list(table.columns))


def read_table(folder, root):
    with SplayedTable(folder) as table:
        return table.read(0, table.row_count, Domains(root))


def save_day(root, day, tables, origin=None, compression=None, fs=DISK):
    """Save tables, sorted by sym, replacing any of the same names."""
    store = Store(root, fs)
    with store.stage(day) as stage:
        for name, table in tables.items():
            write_table(stage.table(name, len(table), compression), by_sym(table), store)
        return stage.swap_in(dict.fromkeys(tables, origin or Origin()))


def span(start, end, history=UNNAMED):
    return (Span(history, start, end),)


def save_hour(directory, day, tables, sequences=None, fs=DISK):
    """Append tables to an intraday date, and commit them."""
    with IntradayWriter(directory, day, fs) as writer:
        for name, table in tables.items():
            _append(writer, name, by_sym(table))
        spans = {name: span(*numbers) for name, numbers in (sequences or {}).items()}
        writer.commit(SourceLog(f"sym_{len(writer.manifest.commits):04}", 8), spans)


def _append(writer, name, table):
    def stored(column):
        if isinstance(column, Symbols):
            return writer.enumerate(column.tolist())
        return column.data if isinstance(column, Vector) else wire.encode_items(column)

    partitions = stored(table["sym"]) if "sym" in table.columns else np.zeros(len(table), np.int64)
    starts = np.flatnonzero(np.diff(partitions, prepend=-1))
    appender = writer.table(TableSchema.of(name, table))
    for key, column in table.columns.items():
        appender.append(key, partitions[starts], np.diff(starts, append=len(table)), stored(column))


def files_of(folder):
    """Every file's bytes by relative name, but for what is in our private folders."""
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    named = ((str(path.relative_to(folder)), path) for path in paths)
    return {name: path.read_bytes() for name, path in named if "retick$" not in name}


def all_rows(source, syms=None):
    """Every partition of a table source, end to end."""
    names = source.schema.column_names
    pieces = [piece for date in dates_of(source) for piece in source.scan(date, names, syms)]
    return concat_tables([source.schema.empty(), *pieces])


def listing(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def expanded(path):
    with StoredFile(path) as file:
        return bytearray(file.read(0, file.size_bytes))


def zipped(blocks, algorithm, size_bytes, block_bytes):
    body = b"kxzipped" + b"".join(blocks)
    trailer = struct.pack("<iBBxxqqq", 3, algorithm, 0, size_bytes, len(body), block_bytes)
    sizes = b"".join(struct.pack("<ii", len(block), algorithm) for block in blocks)
    return body + trailer + sizes + struct.pack("<q", len(blocks))
