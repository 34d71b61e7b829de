"""One version of a splayed table, for queries: it stays the same even if recovery replaces it on disk."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from hdb.format.column_reader import ColumnFile
from hdb.format.headers import Style
from hdb.format.partitions import private_folder_for
from hdb.format.splay import COLUMN_LIST, common_row_count, read_column_names, schema_of
from hdb.format.sym_file import Domains
from tickcore.errors import DataError
from tickcore.q.qtypes import Attribute
from tickcore.q.schema import SYM, TableSchema
from tickcore.q.values import Array, Column, Symbols, Table
from tickquery.source import select_syms

OPEN_COLUMNS = 128
"""How many columns a process keeps open between queries. Each takes one or two descriptors."""

_PIECE_ROWS = 1 << 19


def file_stamp(path: Path) -> tuple[str, int, int]:
    status = path.stat()
    return path.name, status.st_size, status.st_mtime_ns


class StaleError(DataError):
    """Rows that a snapshot holds have since left the disk. A new snapshot has what replaced them."""


class HalfWritten(DataError):
    """A table's columns cannot even be listed."""


@dataclass(frozen=True)
class Shared:
    """What the tables of one snapshot have in common."""

    root: Path
    domains: Domains
    keeps_maps: bool


def _version(folder: Path) -> tuple[int, int] | None:
    """`.d` is hard-linked when another table of its partition is replaced, so it marks a table's version."""
    try:
        status = os.stat(f"{folder}/{COLUMN_LIST}")  # noqa: PTH116
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns


class _OpenColumn:
    def __init__(self, file: ColumnFile, shared: Shared) -> None:
        self.file = file
        self._domains = shared.domains
        if shared.keeps_maps:
            file.keep_mapped()
        is_fixed_width = file.header.style in (Style.PLAIN, Style.ENUMERATED)
        self.is_mapped = shared.keeps_maps and is_fixed_width and not file.is_compressed

    @cached_property
    def runs(self) -> tuple[Symbols, Array] | None:
        """From a `p#` index: each symbol, and the row where its run starts, then the row count."""
        if (index := self.file.index()) is None:
            return None
        return self._domains.symbols(self.file.header.domain, index[0], self.file.path), index[1]

    @cached_property
    def _whole(self) -> Column:
        """Kept because symbols are checked against their domain, which takes a pass over them."""
        return self._read(0, self.file.row_count)

    def read(self, start: int, stop: int) -> Column:
        return (
            self._whole if self.is_mapped and stop - start == self.file.row_count else self._read(start, stop)
        )

    def _read(self, start: int, stop: int) -> Column:
        column = self.file.read(start, stop, self._domains)
        if isinstance(column, Symbols) and self.file.header.attribute is Attribute.PARTED:
            return Symbols(column.codes, column.names, Attribute.PARTED)
        return column


@lru_cache(OPEN_COLUMNS)
def _open_column(table: PinnedTable, name: str) -> _OpenColumn:
    """A column that drops out of this cache closes once no query is using it."""
    return table.open_column(name)


class PinnedTable:
    def __init__(self, folder: Path, shared: Shared) -> None:
        self.folder = folder
        self._shared = shared
        while True:
            self._version = _version(folder)
            if self._version is None:
                raise HalfWritten(
                    f"{folder} is half-written: it has no {COLUMN_LIST}. Recover its partition again."
                )
            try:
                self.column_names = read_column_names(folder)
            except DataError as error:
                raise HalfWritten(str(error)) from error
            if self.is_live():
                break

    def is_live(self) -> bool:
        return _version(self.folder) == self._version

    def _places(self) -> Iterator[Path]:
        """Where this version may be, in the order in which a swap moves it."""
        yield self.folder
        partition = self.folder.parent
        private = private_folder_for(self._shared.root, partition)
        yield private / "staging" / partition.name / "partition" / self.folder.name
        yield from (kept / self.folder.name for kept in (private / "displaced").glob(f"{partition.name}_*"))

    def open_column(self, name: str) -> _OpenColumn:
        for place in self._places():
            try:
                file = ColumnFile(f"{place}/{name}")
            except FileNotFoundError as error:
                if _version(place) == self._version:
                    raise DataError(f"{error.filename} is missing. Recover its partition again.") from None
            except DataError:
                # Another version may be there, half-written.
                if _version(place) == self._version:
                    raise
            else:
                if _version(place) == self._version:
                    return _OpenColumn(file, self._shared)
        raise StaleError(
            f"{self.folder} has been replaced or removed since the database was loaded. Reload it."
        )

    def _columns(self, names: Sequence[str]) -> dict[str, _OpenColumn]:
        return {name: _open_column(self, name) for name in names}

    def _count_rows(self, columns: dict[str, _OpenColumn]) -> int:
        return common_row_count(self.folder, {name: column.file for name, column in columns.items()})

    @cached_property
    def row_count(self) -> int:
        """A write that was cut off leaves the last column behind the first, so both are asked."""
        return self._count_rows(self._columns([self.column_names[0], self.column_names[-1]]))

    def schema(self, name: str) -> TableSchema:
        return schema_of(name, ((each, _open_column(self, each).file) for each in self.column_names))

    def scan(self, names: Sequence[str], syms: Collection[bytes] | None) -> Iterator[Table]:
        """Pieces with those of `names` that the table has, and always at least one column."""
        present = [name for name in names if name in self.column_names] or self.column_names[:1]
        if syms is not None and SYM not in self.column_names:
            if b"" not in syms:
                return
            syms = None
        columns = self._columns(present if syms is None else [*present, SYM])
        if any(column.file.row_count != self.row_count for column in columns.values()):
            self._count_rows(self._columns(self.column_names))
            raise StaleError(f"{self.folder} has changed since the database was loaded. Reload it.")
        if syms is None:
            yield from _pieces(columns, [(0, self.row_count)])
        elif runs := columns[SYM].runs:
            yield from _pieces({name: columns[name] for name in present}, self._ranges(*runs, syms))
        else:
            yield from select_syms(_pieces(columns, [(0, self.row_count)]), present, syms)

    def indexed_syms(self) -> list[bytes] | None:
        runs = _open_column(self, SYM).runs if SYM in self.column_names else None
        return runs[0].tolist() if runs else None

    def check_indexes(self) -> None:
        for name in self.column_names:
            _open_column(self, name).file.check_index()

    def stamp(self) -> object:
        """Changes whenever the table's files do."""
        return self._version and self._version[1], [
            file_stamp(path) for path in sorted(self.folder.iterdir())
        ]

    def _ranges(self, keys: Symbols, starts: Array, syms: Collection[bytes]) -> list[tuple[int, int]]:
        """The rows of `syms`, with neighbouring runs joined."""
        codes = self._shared.domains.codes_of(keys.names, syms)
        wanted = keys.codes == codes[0] if len(codes) == 1 else np.isin(keys.codes, codes)
        ranges: list[tuple[int, int]] = []
        for run in np.flatnonzero(wanted).tolist():
            start, stop = starts[run : run + 2].tolist()
            ranges.append((ranges.pop()[0] if ranges and ranges[-1][1] == start else start, stop))
        return ranges


def _pieces(columns: dict[str, _OpenColumn], ranges: list[tuple[int, int]]) -> Iterator[Table]:
    """Rows that must be copied or expanded come a bounded number at a time."""
    piece_rows = sys.maxsize if all(column.is_mapped for column in columns.values()) else _PIECE_ROWS
    for first, last in ranges:
        for start, stop in itertools.pairwise([*range(first, last, piece_rows), last]):
            yield Table({name: column.read(start, stop) for name, column in columns.items()})
