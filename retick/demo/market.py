"""Made-up trades and quotes, for the demo, the feed and the benchmarks."""

from __future__ import annotations

import numpy as np

from tickcore.q import wire
from tickcore.q.qtypes import Attribute, QType
from tickcore.q.schema import ColumnSchema, Schema, TableSchema
from tickcore.q.values import Array, Column, Symbols, Table, Vector, symbol

_TIME_AND_SYM = (ColumnSchema("time", QType.TIMESTAMP), ColumnSchema("sym", QType.SYMBOL, Attribute.GROUPED))


def _table(name: str, **types: QType) -> TableSchema:
    return TableSchema(
        name, (*_TIME_AND_SYM, *(ColumnSchema(column, qtype) for column, qtype in types.items()))
    )


SCHEMA: Schema = {
    "trade": _table("trade", price=QType.FLOAT, size=QType.LONG, ex=QType.CHAR),
    "quote": _table(
        "quote", bid=QType.FLOAT, ask=QType.FLOAT, bsize=QType.LONG, asize=QType.LONG, ex=QType.CHAR
    ),
}

_FAMILIAR = (b"AAPL", b"MSFT", b"NVDA", b"AMZN", b"GOOG", b"META", b"TSLA", b"IBM")
_EXCHANGES = np.frombuffer(b"NQPZ", np.uint8)


class Market:
    """A seeded source of ticks. The nth sym ticks in proportion to 1/n, as Zipf's law has it."""

    def __init__(self, sym_count: int = 500, seed: int = 0) -> None:
        self._random = np.random.default_rng(seed)
        self.syms = self._names(sym_count)
        weights = np.cumsum(1 / np.arange(1, sym_count + 1))
        self._shares = weights / weights[-1]
        self._levels = self._random.uniform(10, 500, sym_count)
        self._phases = self._random.uniform(0, 2 * np.pi, sym_count)

    def _names(self, count: int) -> list[bytes]:
        names = dict.fromkeys(_FAMILIAR)
        while len(names) < count:
            letters = self._random.integers(ord("A"), ord("Z") + 1, (count, 6), np.uint8)
            letters[np.arange(6) >= self._random.integers(3, 7, (count, 1))] = 0
            names |= dict.fromkeys(letters.view("S6").ravel().tolist())
        return list(names)[:count]

    def trades(self, row_count: int, start_ns: int, end_ns: int) -> Table:
        """Rows in time order between two timestamps, which count from 2000.01.01 as q's do."""
        times, syms, prices = self._ticks(row_count, start_ns, end_ns)
        return self._rows("trade", times, syms, prices, self._sizes(row_count))

    def quotes(self, row_count: int, start_ns: int, end_ns: int) -> Table:
        times, syms, bids = self._ticks(row_count, start_ns, end_ns)
        asks = np.round(bids + self._random.integers(1, 5, row_count) / 100, 2)
        return self._rows("quote", times, syms, bids, asks, self._sizes(row_count), self._sizes(row_count))

    def _ticks(self, row_count: int, start_ns: int, end_ns: int) -> tuple[Array, Array, Array]:
        times = np.sort(self._random.integers(start_ns, max(end_ns, start_ns + 1), row_count))
        syms = np.searchsorted(self._shares, self._random.random(row_count)).astype(np.int32)
        angles = times / 5e12 + self._phases[syms]
        drift = 0.01 * np.sin(angles) + 0.003 * np.sin(7.3 * angles) + self._random.normal(0, 3e-4, row_count)
        return times, syms, np.round(self._levels[syms] * (1 + drift), 2)

    def _sizes(self, row_count: int) -> Array:
        return 100 * self._random.integers(1, 50, row_count)

    def _rows(self, name: str, *arrays: Array) -> Table:
        exchanges = self._random.choice(_EXCHANGES, len(arrays[0]))
        return Table(
            {
                column.name: Symbols(data, self.syms)
                if column.qtype is QType.SYMBOL
                else Vector(column.qtype, data)
                for column, data in zip(SCHEMA[name].columns, (*arrays, exchanges), strict=True)
            }
        )


def log_records(name: str, table: Table, rows_per_record: int) -> bytes:
    """The rows as `upd` records, end to end. With one row to a record they are atoms, as feeds log them."""
    head = wire.encode([symbol("upd"), symbol(name), list(table.take(slice(0)).columns.values())])
    if rows_per_record == 1:
        empty_columns_bytes = sum(
            len(wire.encode(column.take(slice(0)))) for column in table.columns.values()
        )
        return _one_row_records(head[: len(head) - empty_columns_bytes], table)
    batches = (
        table.take(slice(start, start + rows_per_record)) for start in range(0, len(table), rows_per_record)
    )
    return b"".join(
        wire.encode([symbol("upd"), symbol(name), list(rows.columns.values())]) for rows in batches
    )


def _one_row_records(head: bytes, table: Table) -> bytes:
    """Lays the records out as rows of one padded matrix, then drops the padding."""
    heads = np.broadcast_to(np.frombuffer(head, np.uint8), (len(table), len(head)))
    cells = [(heads, np.array([len(head)])), *map(_padded_items, table.columns.values())]
    shape = (len(table), 1)
    used = [
        np.arange(matrix.shape[1]) < np.broadcast_to(lengths[:, None], shape) for matrix, lengths in cells
    ]
    return np.hstack([matrix for matrix, _ in cells])[np.hstack(used)].tobytes()


def _padded_items(column: Column) -> tuple[Array, Array]:
    """Each row's encoding, padded to one width, and its true length."""
    if isinstance(column, Vector):
        width = column.qtype.width_bytes
        matrix = np.full((len(column), 1 + width), 256 - column.qtype, np.uint8)
        matrix[:, 1:] = np.ascontiguousarray(column.data).view(np.uint8).reshape(-1, width)
        return matrix, np.array([1 + width])
    if isinstance(column, Symbols):
        column = column.compact()
        atoms = np.array([bytes([256 - QType.SYMBOL]) + name + b"\0" for name in column.names], np.bytes_)
        lengths = np.array([len(name) + 2 for name in column.names], np.int64)
        return atoms.view(np.uint8).reshape(len(atoms), atoms.itemsize)[column.codes], lengths[column.codes]
    items = wire.encode_items(column)
    lengths = np.diff(items.offsets)
    matrix = np.zeros((len(column), lengths.max(initial=0)), np.uint8)
    matrix[np.arange(matrix.shape[1]) < lengths[:, None]] = items.data
    return matrix, lengths
