"""Writes one date of an intraday directory, committing a log at a time."""

from __future__ import annotations

import datetime
import errno
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from hdb.format.manifest import SourceLog
from hdb.format.partitions import folder_names
from hdb.format.splay import plain_name
from hdb.format.sym_file import extend_domain, read_text
from hdb.intraday.appender import TableAppender, changed_error, cut_back
from hdb.intraday.manifest import (
    MAX_PARTITIONS,
    Commit,
    IntradayManifest,
    IntradayTable,
    is_intraday_day,
    read_intraday_manifest,
)
from hdb.write.partition_swap import hold_lock
from tickcore.errors import RetickError, UsageError
from tickcore.log.sequences import Spans, extents, union
from tickcore.q.qtypes import QType, date_name
from tickcore.q.schema import SYM, TableSchema
from tickcore.q.values import Array
from tickcore.system.fs import DISK, PRIVATE_FOLDER, FileSystem

MAX_FILES = 25_000
"""A date has fewer files and folders than this, unless a single partition needs more."""

_OTHER_FILES = 16


class TooManyFiles(RetickError):
    """The tables have outgrown the date's partitions. They would fit in `partition_count`."""

    def __init__(self, folder: Path, partition_count: int) -> None:
        super().__init__(
            f"{folder} would pass {MAX_FILES:,} files with the tables and columns that have been added. "
            "Put back all the day's logs to have it rebuilt, or leave it to be saved when the day ends."
        )
        self.partition_count = partition_count


def _files_in_partition(tables: Iterable[TableSchema]) -> int:
    """Its folder, each table's folder and `.d`, and the columns. A general one has up to three files."""
    return 1 + sum(2 + sum(3 if x.qtype is QType.LIST else 1 for x in table.columns) for table in tables)


def _partition_count_for(tables: Iterable[TableSchema]) -> int:
    """Half of the files are left for tables and columns that come later in the day."""
    return max(1, min(MAX_PARTITIONS, MAX_FILES // 2 // _files_in_partition(tables)))


def _day_folder(directory: Path, day: datetime.date) -> Path:
    folder = directory / date_name(day)
    if folder.exists() and not is_intraday_day(folder) and any(folder.iterdir()):
        raise UsageError(
            f"{folder} holds data that is not intraday data. Give intradayDirectory a folder of its own."
        )
    return folder


class IntradayWriter:
    """Holds the date's lock in a `with` block. What it leaves uncommitted, the next one cuts back."""

    def __init__(self, directory: Path, day: datetime.date, fs: FileSystem = DISK) -> None:
        self.folder = _day_folder(directory, day)
        self._fs = fs
        self._marker = self.folder / PRIVATE_FOLDER / "appending"
        self._is_marked = False
        self._tables: dict[str, TableAppender] = {}

    def __enter__(self) -> Self:
        with ExitStack() as held:
            held.enter_context(hold_lock(self._fs, self.folder.parent, self.folder.name))
            self._fs.ensure_folder(self._marker.parent)
            self.manifest = read_intraday_manifest(self.folder)
            self._partition_count = self.manifest.partition_count
            if self._name_count() < self.manifest.name_count:
                raise changed_error(self.folder / SYM)
            if self._marker.exists():
                self._cut_back()
            self._held = held.pop_all()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with self._held, suppress(OSError, RetickError):
            # On a full disk the room is given back at once, unless the new manifest may be in place.
            is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
            if (
                is_full
                and self._is_marked
                and read_intraday_manifest(self.folder).commits == self.manifest.commits
            ):
                self._cut_back()

    def _name_count(self) -> int:
        sym = self.folder / SYM
        return read_text(sym).count(0) if sym.exists() else 0

    def _cut_back(self) -> None:
        """The marker stays until the next commit, which syncs this too."""
        partitions = {str(partition) for partition in self.manifest.partitions()}
        for name in sorted(folder_names(self.folder), key=partitions.__contains__):
            if name not in partitions:
                self._fs.remove(self.folder / name)
                continue
            for table in folder_names(self.folder / name):
                if table not in self.manifest.tables:
                    self._fs.remove(self.folder / name / table)
            for table, committed in self.manifest.tables.items():
                cut_back(self._fs, self.folder / name / table, committed, int(name))

    def _mark(self) -> None:
        """Record that files may hold uncommitted rows, so that the next start looks for them."""
        if not self._is_marked:
            self._fs.create(self._marker).close()
            self._fs.sync_folder(self._marker.parent)
            self._is_marked = True

    def enumerate(self, names: Sequence[bytes]) -> Array:
        """The positions of `names` in this date's own `sym`."""
        return extend_domain(self._fs, self.folder / SYM, names)

    def expect(self, tables: Iterable[TableSchema], at_most: int = MAX_PARTITIONS) -> None:
        """Choose a partition count that suits `tables`, as far as the committed rows allow. Call it first."""
        assert not self._tables
        wanted = min(at_most, _partition_count_for(tables))
        self._partition_count = min(self._partition_count, max(wanted, self.manifest.name_count))

    def _check_file_count(self, schema: TableSchema) -> None:
        committed = {name: table.schema for name, table in self.manifest.tables.items()}
        tables = (
            committed | {name: each.schema for name, each in self._tables.items()} | {schema.name: schema}
        )
        count = _files_in_partition(tables.values())
        is_wider = count > _files_in_partition(committed.values())
        if is_wider and self._partition_count > max(1, (MAX_FILES - _OTHER_FILES) // count):
            raise TooManyFiles(self.folder, _partition_count_for(tables.values()))

    def table(self, schema: TableSchema) -> TableAppender:
        """Declare a table for the next commit, whether or not it will be given rows."""
        self._check_file_count(schema)
        self._mark()
        name = plain_name(schema.name)
        if name not in self._tables:
            committed = self.manifest.tables.get(name)
            partitions = self.manifest.partitions() if committed else set()
            committed = committed or IntradayTable(TableSchema(name, ()), np.zeros(0, np.int64))
            self._tables[name] = TableAppender(
                self._fs, self.folder, committed, partitions, self._partition_count
            )
        self._tables[name].widen(schema)
        return self._tables[name]

    def commit(
        self,
        log: SourceLog,
        spans: Mapping[str, Spans],
        incomplete: Collection[str] = (),
        notes: dict[str, Any] | None = None,
        syms: Sequence[str] = (),
        lost_counts: Mapping[str, int] | None = None,
    ) -> None:
        """Make what was appended durable and visible, all at once.

        `spans` has each table's rows in this log, and `syms` the filter that it was replayed with.
        """
        before = self.manifest
        for name in before.tables.keys() - self._tables.keys():
            self.table(before.tables[name].schema)
        tables = {}
        for name, appender in self._tables.items():
            table, earlier = appender.appended(), before.tables.get(name)
            held = union([*table.spans, *spans.get(name, ())])
            is_same_filter = earlier is None or set(earlier.syms) == set(syms)
            is_whole = held == extents(held) and is_same_filter and name not in incomplete
            tables[name] = replace(
                table,
                spans=held,
                is_complete=table.is_complete and is_whole,
                syms=tuple(syms),
                lost_count=table.lost_count + (lost_counts or {}).get(name, 0),
            )
        if not before.commits:
            self.enumerate([])
        after = IntradayManifest(
            tables, (*before.commits, Commit(log, notes or {})), self._name_count(), self._partition_count
        )
        partitions = after.partitions()
        for appender in self._tables.values():
            appender.complete(partitions)
        self._fs.sync_everything(self.folder)
        after.write(self._fs, self.folder)
        self._fs.remove(self._marker)
        self.manifest, self._tables, self._is_marked = after, {}, False


def displace_intraday(directory: Path, day: datetime.date, fs: FileSystem = DISK) -> Path:
    """Move a date out of sight, to a folder that is itself an intraday directory, and give that folder."""
    folder = _day_folder(directory, day)
    with hold_lock(fs, directory, folder.name):
        places = (directory / PRIVATE_FOLDER / "displaced" / str(number) for number in itertools.count(1))
        place = next(place for place in places if not (place / folder.name).exists())
        fs.ensure_folder(place)
        fs.rename(folder, place / folder.name)
    return place


def clear_intraday(directory: Path, day: datetime.date, fs: FileSystem = DISK) -> None:
    """Remove a date. It disappears in one step, and is then deleted."""
    folder = _day_folder(directory, day)
    with hold_lock(fs, directory, "clearing"), hold_lock(fs, directory, folder.name):
        cleared = directory / PRIVATE_FOLDER / "cleared"
        _delete_cleared(cleared, directory, fs)
        if folder.exists():
            fs.rename(folder, cleared)
            _delete_cleared(cleared, directory, fs)


def _delete_cleared(cleared: Path, directory: Path, fs: FileSystem) -> None:
    if cleared.exists():
        # Or a power cut could bring the date back with some of its files gone.
        fs.sync_folder(directory)
        fs.remove(cleared)
