"""Appends one table's rows to the integer partitions of an intraday date.

Headers declare no rows, as kdb+'s own appended files do, so adding rows to a column is one write.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from hdb.format.column_writer import ColumnRows, as_items, pack_items, stored_bytes
from hdb.format.headers import HEAP_HEADER, PAGE_BYTES, column_header, empty_column, stored_dtype
from hdb.format.splay import COLUMN_LIST, encode_column_names, plain_name
from hdb.format.sym_file import encode_names, extend_domain, read_names, terminated
from hdb.format.table_writer import write_files
from hdb.intraday._rows import take_items
from hdb.intraday.manifest import IntradayTable
from tickcore.errors import DataError
from tickcore.q import wire
from tickcore.q._symbols import SymbolTable
from tickcore.q.columns import nulls
from tickcore.q.qtypes import QType
from tickcore.q.schema import SYM, ColumnSchema, TableSchema
from tickcore.q.values import Array, Vector, offsets_of
from tickcore.system.fs import FileSystem

_FILL_ROWS = 1 << 18


def _by_partition(numbers: Array) -> dict[int, int]:
    used = np.flatnonzero(numbers)
    return dict(zip(used.tolist(), numbers[used].tolist(), strict=True))


def _as_array(numbers: dict[int, int]) -> Array:
    array = np.zeros(max(numbers, default=-1) + 1, np.int64)
    array[list(numbers)] = list(numbers.values())
    return array


def _grouped(
    partitions: Array, counts: Array, rows: Array | wire.Items
) -> tuple[Array, Array, Array | wire.Items]:
    """With each partition's rows together, in the order that they had, so that they take one write."""
    keys = np.repeat(partitions.astype(np.min_scalar_type(partitions.max())), counts)
    order, totals = np.argsort(keys, kind="stable"), np.bincount(keys)
    if isinstance(rows, wire.Items):
        rows = wire.Items(*take_items(np.ascontiguousarray(rows.offsets, np.int64), rows.data, order))
    else:
        rows = rows.take(order, axis=0)
    return np.arange(len(totals)), totals, rows


def _empty_files(schema: TableSchema) -> dict[str, bytes]:
    files = {column.name: empty_column(column.qtype) for column in schema.columns}
    return {**files, COLUMN_LIST: encode_column_names(schema.column_names)}


class TableAppender:
    def __init__(
        self,
        fs: FileSystem,
        day_folder: Path,
        committed: IntradayTable,
        partitions: set[int],
        partition_count: int,
    ) -> None:
        """`partitions` are those that already hold the table, with or without rows."""
        self._fs = fs
        self._day_folder = day_folder
        self._committed = committed
        self._partition_count = partition_count
        self.schema = committed.schema
        self._row_counts = {name: _by_partition(committed.counts) for name in self.schema.column_names}
        self._companion_bytes = {
            name: _by_partition(each) for name, each in committed.companion_bytes.items()
        }
        self._committed_partitions = partitions
        self._folders: dict[int, Path] = {}
        self._listed = set(partitions)

    def _path(self, partition: int, name: str) -> Path:
        return self._folders[partition] / name

    def _make_folders(self, partitions: Iterable[int]) -> None:
        for partition in partitions:
            if partition not in self._folders:
                folder = self._day_folder.joinpath(str(partition), self.schema.name)
                if partition not in self._committed_partitions:
                    self._fs.make_folder(folder.parent)
                    self._fs.make_folder(folder)
                self._folders[partition] = folder

    def append(self, column: str, positions: Array, counts: Array, data: ColumnRows) -> None:
        """Add `data`, whose next `counts[i]` rows are of the sym at `positions[i]`, for each `i`.

        A commit's rows should come in the order of their syms' names, which makes them quick to read.
        """
        qtype = self.schema.qtypes[column]
        header, width_bytes = column_header(qtype, 0), stored_dtype(qtype).itemsize
        rows = as_items(data) if qtype is QType.LIST else stored_bytes(qtype, data).reshape(-1, width_bytes)
        partitions = positions % self._partition_count
        if np.bincount(partitions).max(initial=0) > 1:
            partitions, counts, rows = _grouped(partitions, counts, rows)
        starts = offsets_of(counts).tolist()
        runs = [run for run in zip(partitions.tolist(), starts, starts[1:], strict=False) if run[1] < run[2]]
        self._make_folders(run[0] for run in runs)
        assert len(rows) == starts[-1]
        row_counts = self._row_counts[column]
        for partition, start, stop in runs:
            if isinstance(rows, wire.Items):
                values = self._append_items(
                    partition, column, wire.Items(rows.offsets[start : stop + 1], rows.data)
                )
            else:
                values = rows[start:stop]
            present = row_counts.get(partition, 0)
            self._write(self._path(partition, column), header, present * width_bytes, values)
            row_counts[partition] = present + stop - start

    def _write(self, path: Path, header: bytes, present_bytes: int, data: Array) -> None:
        with self._fs.open(path) as file:
            if not present_bytes:
                file.write_at(0, header)
            elif file.size_bytes != len(header) + present_bytes:
                raise changed_error(path)
            file.write_at(len(header) + present_bytes, data)

    def _append_items(self, partition: int, column: str, items: wire.Items) -> Array:
        """Add `items` to the column's heap, and give their entries."""
        heap_sizes = self._companion_bytes.setdefault(f"{column}#", {})
        name_sizes = self._companion_bytes.setdefault(f"{column}##", {})
        names = SymbolTable()
        if partition in name_sizes:
            names.add(read_names(self._path(partition, f"{column}##")))
        known_count = len(names)
        heap_path, heap_bytes = (
            self._path(partition, f"{column}#"),
            heap_sizes.get(partition, PAGE_BYTES) - PAGE_BYTES,
        )
        entries, heap = pack_items(items, heap_bytes, names, heap_path)
        self._write(heap_path, HEAP_HEADER, heap_bytes, heap)
        heap_sizes[partition] = PAGE_BYTES + heap_bytes + len(heap)
        if len(names) > known_count:
            header, added = (
                encode_names([]),
                np.frombuffer(terminated(names.names(known_count)), np.uint8),
            )
            present_bytes = name_sizes.get(partition, len(header)) - len(header)
            self._write(self._path(partition, f"{column}##"), header, present_bytes, added)
            name_sizes[partition] = len(header) + present_bytes + len(added)
        return entries

    def widen(self, schema: TableSchema) -> None:
        """Take on a schema that may have more columns. Those are null in the rows already here."""
        wanted = {plain_name(column.name): column.qtype for column in schema.columns}
        for column in self.schema.columns:
            if wanted.get(column.name) is not column.qtype:
                raise DataError(
                    f"{self._day_folder} holds {schema.name}.{column.name} as {column.qtype.label}, and the "
                    "schema no longer does. Remove that folder, and the day will be replayed from its logs."
                )
        if schema.column_names != self.schema.column_names:
            self._listed.clear()
        counts = self._counts()
        self.schema = schema
        for column in schema.columns:
            if column.name not in self._row_counts:
                self._row_counts[column.name] = {}
                self._fill(column, counts)

    def _fill(self, column: ColumnSchema, counts: dict[int, int]) -> None:
        blank = (
            extend_domain(self._fs, self._day_folder / SYM, [b""])
            if counts and column.qtype is QType.SYMBOL
            else None
        )
        for partition, count in counts.items():
            for start in range(0, count, _FILL_ROWS):
                rows = nulls(column.qtype, min(_FILL_ROWS, count - start))
                if blank is not None:
                    data: ColumnRows = blank.repeat(len(rows))
                else:
                    data = rows.data if isinstance(rows, Vector) else wire.encode_items(rows)
                self.append(column.name, np.array([partition]), np.array([len(rows)]), data)

    def _counts(self) -> dict[int, int]:
        first, *others = self._row_counts.values() or [{}]
        assert all(other == first for other in others), "every column is given the same rows"
        return first

    def appended(self) -> IntradayTable:
        sizes = {name: _as_array(each) for name, each in self._companion_bytes.items()}
        return replace(
            self._committed, schema=self.schema, counts=_as_array(self._counts()), companion_bytes=sizes
        )

    def complete(self, partitions: set[int]) -> None:
        """Leave the table in each of `partitions` as q needs it: listed in `.d`, and there even if empty."""
        empty, counts = _empty_files(self.schema), self._counts()
        self._make_folders(partitions)
        for partition in partitions - self._listed:
            files = {COLUMN_LIST: empty[COLUMN_LIST]} if partition in counts else empty
            write_files(self._fs, self._folders[partition], files)
        self._listed |= partitions


def changed_error(path: object) -> DataError:
    return DataError(
        f"{path} does not hold the rows that were committed to it. "
        "Remove that date's intraday folder, and the day will be replayed from its logs."
    )


def cut_back(fs: FileSystem, folder: Path, table: IntradayTable, partition: int) -> None:
    """Return a table's folder in one partition to its committed state. Nothing is synced."""
    row_count = int(table.counts[partition]) if partition < len(table.counts) else 0
    if not row_count:
        empty = _empty_files(table.schema)
        for path in folder.iterdir() if folder.exists() else ():
            if path.name not in empty:
                fs.remove(path)
        write_files(fs, folder, empty)
        return
    sizes = {
        column.name: len(column_header(column.qtype, 0)) + row_count * stored_dtype(column.qtype).itemsize
        for column in table.schema.columns
    }
    for name, each in table.companion_bytes.items():
        if partition < len(each) and each[partition]:
            sizes[name] = int(each[partition])
    for path in folder.iterdir():
        if path.name not in sizes:
            fs.remove(path)
    for name, size_bytes in sizes.items():
        with fs.open(folder / name) as file:
            if file.size_bytes < size_bytes:
                raise changed_error(file.path)
            if file.size_bytes > size_bytes:
                file.truncate(size_bytes)
    write_files(fs, folder, {COLUMN_LIST: encode_column_names(table.schema.column_names)})
