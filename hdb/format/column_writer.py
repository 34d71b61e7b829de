"""Writes a column file from start to end, a chunk at a time. Its bytes do not depend on the chunks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np

from hdb.format import _anymap
from hdb.format.headers import EMPTY_LIST, HEAP_HEADER, column_header, parted_index, stored_dtype
from hdb.format.sym_file import encode_names
from tickcore.errors import DataError
from tickcore.q import wire
from tickcore.q._symbols import SymbolTable
from tickcore.q.kxzipped import Compression, ZippedWriter
from tickcore.q.qtypes import Attribute, QType
from tickcore.q.values import Array, Mixed, Nested, offsets_of
from tickcore.system.fs import Bytes, File, FileSystem

ColumnRows: TypeAlias = Array | wire.Items | Nested | Mixed
"""Rows for a column: stored values (or their bytes), positions in `sym`, or a general column's items."""

_WRITEBACK_BYTES = 1 << 22
_PARTED_CHUNK_ROWS = 1 << 16


def stored_bytes(qtype: QType, chunk: ColumnRows) -> Array:
    """The bytes of a chunk of fixed-width rows. They are copied only if they are not yet in that form."""
    assert isinstance(chunk, np.ndarray)
    is_raw = chunk.dtype == np.uint8 and qtype is not QType.SYMBOL
    return np.ascontiguousarray(chunk, None if is_raw else stored_dtype(qtype)).view(np.uint8)


def as_items(chunk: ColumnRows) -> wire.Items:
    assert not isinstance(chunk, np.ndarray)
    return chunk if isinstance(chunk, wire.Items) else wire.encode_items(chunk)


def pack_items(items: wire.Items, heap_bytes: int, names: SymbolTable, column: object) -> tuple[Array, Array]:
    """An anymap's entries for `items`, and what to add to its heap, which holds `heap_bytes` so far."""
    packed = _anymap.pack(np.ascontiguousarray(items.offsets, np.int64), items.data, heap_bytes, names)
    if packed is None:
        raise DataError(f"{column} was given an item that is not a kdb+ value")
    return packed


def shares_of(bounds: Array, start: int, stop: int) -> tuple[slice, Array]:
    """Which of the groups between `bounds` hold the rows from `start` to `stop`, and how many each holds."""
    first, last = np.searchsorted(bounds, start, "right") - 1, np.searchsorted(bounds, stop)
    return slice(first, last), np.diff(bounds[first : last + 1].clip(start, stop))


def repeated(keys: Array, counts: Array) -> Iterator[Array]:
    """`counts[i]` rows of each `keys[i]` in turn, a chunk at a time."""
    starts = offsets_of(counts)
    for start in range(0, starts[-1], _PARTED_CHUNK_ROWS):
        groups, shares = shares_of(starts, start, min(start + _PARTED_CHUNK_ROWS, starts[-1]))
        yield np.repeat(keys[groups], shares)


class _Output:
    """Appends to a file, compressing if asked, and keeps the disk busy so that the final sync is short."""

    def __init__(self, file: File, compression: Compression | None) -> None:
        self._file = file
        self._zipper = ZippedWriter(file.append, compression) if compression else None
        self._started_bytes = 0

    def append(self, data: Bytes) -> None:
        (self._zipper or self._file).append(data)
        if self._file.size_bytes - self._started_bytes >= _WRITEBACK_BYTES:
            self._started_bytes = self._file.size_bytes
            self._file.start_writeback()

    def finish(self) -> None:
        if self._zipper:
            self._zipper.finish()
        self._file.start_writeback()


class ColumnWriter:
    """Takes exactly `row_count` rows inside a `with` block. Its `paths` are then whole, but not synced."""

    def __init__(
        self,
        fs: FileSystem,
        path: Path,
        qtype: QType,
        row_count: int,
        compression: Compression | None,
        attribute: Attribute = Attribute.NONE,
    ) -> None:
        self._fs = fs
        self._path = path
        self._qtype = qtype
        self._row_count = row_count
        self._compression = compression
        self._attribute = attribute
        self._written_count = 0
        self._heap_bytes = 0
        self._heap_names = SymbolTable()
        self._outputs: list[_Output] = []
        self.paths: list[Path] = []

    def _create(self, suffix: str, start: bytes, compression: Compression | None) -> _Output:
        self.paths.append(self._path.with_name(self._path.name + suffix))
        output = _Output(self._files.enter_context(self._fs.create(self.paths[-1])), compression)
        self._outputs.append(output)
        output.append(start)
        return output

    def __enter__(self) -> Self:
        self._files = ExitStack()
        try:
            if self._qtype is QType.LIST and not self._row_count:
                self._rows = self._create("", EMPTY_LIST, None)
                return self
            header = column_header(self._qtype, self._row_count, self._attribute)
            self._rows = self._create("", header, self._compression)
            if self._qtype is QType.LIST:
                self._heap = self._create("#", HEAP_HEADER, self._compression)
        except BaseException:
            self._files.close()
            raise
        return self

    def append(self, chunk: ColumnRows) -> None:
        if not len(chunk):
            return
        if self._qtype is QType.LIST:
            chunk, heap = pack_items(as_items(chunk), self._heap_bytes, self._heap_names, self._path)
            self._heap.append(heap)
            self._heap_bytes += len(heap)
            chunk = chunk.view(np.int64)
        data = stored_bytes(self._qtype, chunk)
        self._rows.append(data)
        self._written_count += len(data) // stored_dtype(self._qtype).itemsize

    def append_runs(self, keys: Array, counts: Array) -> None:
        """The whole of a `p#` column: `counts[i]` rows of each `keys[i]` in turn, then the index."""
        if not counts.all():
            keys, counts = keys[counts > 0], counts[counts > 0]
        keys = np.ascontiguousarray(keys, np.int64)
        assert (np.diff(np.sort(keys)) != 0).all(), "a p# column holds each symbol in one run"
        for chunk in repeated(keys, counts):
            self.append(chunk)
        for piece in parted_index(keys, counts):
            self._rows.append(piece)

    def __exit__(self, failure: object, *_: object) -> None:
        with self._files:
            if failure is None:
                assert self._written_count == self._row_count, f"{self._path} has {self._written_count} rows"
                if len(self._heap_names):
                    self._create("##", encode_names(self._heap_names.names()), None)
                for output in self._outputs:
                    output.finish()
