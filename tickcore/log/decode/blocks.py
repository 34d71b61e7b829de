"""What a reader hands over: blocks of columns, or batches in log order."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tickcore.coerce.updates import Columns, table_of
from tickcore.q import wire
from tickcore.q.qtypes import QType
from tickcore.q.schema import Schema
from tickcore.q.values import Array, Nested, Symbols, Table, Vector


@dataclass(frozen=True)
class LoggedBatch:
    """Consecutive records of one table. `start` and `end` are sequence numbers, counted before filtering."""

    table: str
    rows: Table
    start: int
    end: int


class Piece(NamedTuple):
    """Consecutive records, as they stand in the log."""

    offset_bytes: int
    data: bytes
    is_rejected: bool


class Run(NamedTuple):
    """Where a batch lies in its block."""

    table: str
    rows: slice
    start: int
    end: int


@dataclass(frozen=True)
class Block:
    """The rows of a stretch of one log. It owns its memory, and may go to another thread."""

    schema: Schema
    columns: dict[str, Columns]
    """Only tables with rows."""
    ranges: dict[str, range]
    """Sequence numbers, counted before filtering."""
    record_count: int
    start_bytes: int
    end_bytes: int
    stored_bytes: int
    """How much of the file it took, which is less than `byte_count` if the log is compressed."""
    pieces: list[Piece]
    """Its whole records, if they were asked for."""
    runs: list[Run]
    """In log order, if that was asked for."""

    @property
    def byte_count(self) -> int:
        return self.end_bytes - self.start_bytes

    @property
    def row_count(self) -> int:
        return sum(map(row_count_of, self.columns.values()))

    @property
    def records(self) -> bytes:
        return b"".join(piece.data for piece in self.pieces if not piece.is_rejected)

    def table(self, name: str) -> Table:
        return table_of(self.columns[name])

    def order(self) -> Array:
        """For each row in log order, its table's position in `schema`. Empty if `runs` is."""
        positions = {name: position for position, name in enumerate(self.schema)}
        tables = np.array([positions[run.table] for run in self.runs], np.int32)
        return tables.repeat(np.array([run.rows.stop - run.rows.start for run in self.runs], np.intp))

    def batches(self) -> Iterator[LoggedBatch]:
        tables = {name: self.table(name) for name in self.columns}
        for run in self.runs:
            rows = tables[run.table].take(run.rows) if run.table in tables else self.schema[run.table].empty()
            yield LoggedBatch(run.table, rows, run.start, run.end)


def row_count_of(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def _take(column: Vector | Symbols | wire.Items, rows: Array) -> Vector | Symbols | wire.Items:
    if not isinstance(column, wire.Items):
        return column.take(rows)
    taken = Nested(column.offsets, Vector(QType.BYTE, column.data)).take(rows)
    assert isinstance(taken.items, Vector)
    return wire.Items(taken.offsets, taken.items.data)


def keep_rows(columns: Columns, keep: Array) -> Columns:
    rows = np.flatnonzero(keep)
    return (
        columns if len(rows) == len(keep) else {name: _take(column, rows) for name, column in columns.items()}
    )
