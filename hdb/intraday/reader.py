"""Reads the committed rows of one date of an intraday directory."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import numpy as np

from hdb.format.column_reader import ColumnFile
from hdb.format.headers import column_header, stored_dtype
from hdb.format.sym_file import read_names
from hdb.intraday.appender import changed_error
from hdb.intraday.manifest import read_intraday_manifest
from tickcore.q import wire
from tickcore.q.qtypes import QType
from tickcore.q.schema import SYM
from tickcore.q.values import Array, offsets_of

Batch: TypeAlias = list[tuple[int, int, int]]
"""Ranges of rows to read together: a partition, its first row, and the row to stop at."""

_BATCH_ROWS = 1 << 17


class IntradayDay:
    """A snapshot: rows committed after it is made are not seen. It keeps no file open."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = read_intraday_manifest(folder)

    @cached_property
    def names(self) -> list[bytes]:
        names = read_names(self.folder / SYM) if self.manifest.name_count else []
        if len(names) < self.manifest.name_count:
            raise changed_error(self.folder / SYM)
        return names

    def counts(self, table: str) -> Array:
        """Rows by partition, for every position in `names` and for partition 0."""
        counts = self.manifest.tables[table].counts
        return np.pad(counts, (0, max(1, len(self.names), len(counts)) - len(counts)))

    @cached_property
    def _partitions_by_name(self) -> dict[bytes, int]:
        used = [partition for partition in self.manifest.partitions() if partition < len(self.names)]
        return dict(sorted((self.names[partition], partition) for partition in used)) or {b"": 0}

    def in_sym_order(self, syms: Collection[bytes] | None = None) -> Array:
        """The partitions of `syms`, or all of them, in the order of their names' bytes."""
        known = self._partitions_by_name
        return np.array(
            [known[name] for name in (known if syms is None else sorted(known.keys() & set(syms)))], np.int64
        )

    def batches(self, table: str, partitions: Array) -> Iterator[Batch]:
        """All the rows of `partitions`, in that order, a bounded number at a time."""
        batch: Batch = []
        room = _BATCH_ROWS
        for partition, count in zip(
            partitions.tolist(), self.counts(table)[partitions].tolist(), strict=True
        ):
            start = 0
            while start < count:
                stop = min(count, start + room)
                batch.append((partition, start, stop))
                room -= stop - start
                start = stop
                if not room:
                    yield batch
                    batch, room = [], _BATCH_ROWS
        if batch:
            yield batch

    def chunks(self, table: str, column: str, partitions: Array) -> Iterator[Array | wire.Items]:
        return (self.read(table, column, batch) for batch in self.batches(table, partitions))

    def read(self, table: str, column: str, batch: Batch) -> Array | wire.Items:
        """Stored values, positions in `names`, or a general column's items."""
        qtype = self.manifest.tables[table].schema.qtypes[column]
        if column == SYM and qtype is QType.SYMBOL:
            partitions, starts, stops = np.array(batch, np.int64).T
            return np.repeat(partitions, stops - starts)
        ranges = [
            (f"{self.folder}/{partition}/{table}/{column}", start, stop) for partition, start, stop in batch
        ]
        return _read_items(ranges) if qtype is QType.LIST else _read_fixed(qtype, ranges)


def _read_fixed(qtype: QType, ranges: list[tuple[str, int, int]]) -> Array:
    """There may be 50,000 small files, all of known layout, so each costs just three system calls."""
    values = np.empty(sum(stop - start for _, start, stop in ranges), stored_dtype(qtype))
    header_bytes, width_bytes = len(column_header(qtype, 0)), values.itemsize
    rest = values.view(np.uint8).data
    for path, start, stop in ranges:
        size_bytes = (stop - start) * width_bytes
        descriptor = os.open(path, os.O_RDONLY)
        try:
            if os.preadv(descriptor, [rest[:size_bytes]], header_bytes + start * width_bytes) != size_bytes:
                raise changed_error(path)
        finally:
            os.close(descriptor)
        rest = rest[size_bytes:]
    return values


def _read_items(ranges: list[tuple[str, int, int]]) -> wire.Items:
    parts = []
    for path, start, stop in ranges:
        with ColumnFile(path) as file:
            parts.append(file.items(start, stop))
    lengths = np.concatenate([np.diff(part.offsets) for part in parts])
    return wire.Items(offsets_of(lengths), np.concatenate([part.data for part in parts]))
