"""The state of a keyed window, and how opcodes resolve against it into the changes that are logged.

Changes are resolved first, and applied as a separate step, so that the log can be written between the two.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from tickcore.protocol.opcodes import (
    DELETE,
    INSERT,
    SAFEDELETE,
    UPDATE,
    Publication,
    Resolution,
    is_missing,
)
from tickcore.q.qtypes import QType
from tickcore.q.schema import OP_COLUMN, TableSchema
from tickcore.q.values import Column, Symbols, Table, Vector, offsets_of, string
from tickcore.q.wire import Items, decode_items, encode_items

Row: TypeAlias = tuple[Any, ...]
"""Values in their stored form, keys first. Those of a general column are wire-encoded."""

MAX_ROWS = 5_000_000


class WindowChanges(NamedTuple):
    """Inserts, updates and deletes that have been resolved, with the opcode of each."""

    rows: Sequence[Row]
    ops: bytes | bytearray

    @classmethod
    def of_logged(cls, schema: TableSchema, changes: Table) -> Self:
        """`changes` have the window's own columns and types."""
        return cls(_tuples(schema, changes), bytes(_cells(changes[OP_COLUMN], QType.CHAR)))


class KeyedWindow:
    def __init__(self, schema: TableSchema, max_rows: int = MAX_ROWS) -> None:
        self.schema = schema
        self._max_rows = max_rows
        self._rows: dict[Row, Row] = {}
        # Resolved and not yet taken: the changes in order, and their net effect on keys and size.
        self._changes: list[Row] = []
        self._ops = bytearray()
        self._pending: dict[Row, Row | None] = {}
        self._growth = 0

    def __len__(self) -> int:
        return len(self._rows)

    def rows(self) -> Table:
        """The applied state, in order of insertion."""
        return self._table(list(self._rows.values()))

    def base(self) -> Table:
        """The applied state, as the logged inserts that would build it."""
        return self._inserts(list(self._rows.values()))

    def base_blocks(self, block_rows: int) -> Iterator[Table]:
        """`base` as it is now. The blocks are made as they are asked for, on any thread."""
        rows = list(self._rows.values())
        return (self._inserts(rows[start : start + block_rows]) for start in range(0, len(rows), block_rows))

    def _inserts(self, rows: Sequence[Row]) -> Table:
        return Table({**self._table(rows).columns, OP_COLUMN: string(b"i" * len(rows))})

    def resolve(self, publication: Publication) -> Resolution:
        """Work out the changes, on top of any that await `take_changes`."""
        first = len(self._changes)
        requests = self._requests(publication)
        ends: list[int] = [first]
        refusals: list[tuple[int, str]] = []
        origins: list[int] = []
        for block in publication.blocks():
            applied, refused = self._resolve_block(requests, block, publication.is_transaction)
            origins += applied
            refusals += refused
            if len(self._changes) > ends[-1]:
                ends.append(len(self._changes))
        columns = {**self._table(self._changes[first:]).columns, OP_COLUMN: string(bytes(self._ops[first:]))}
        return Resolution(
            Table(columns), np.array(ends[1:], np.int64) - first, np.array(origins, np.int64), refusals
        )

    def take_changes(self) -> WindowChanges:
        """What has been resolved since the last call. The window is as it was until they are applied."""
        changes = WindowChanges(self._changes, self._ops)
        self._changes, self._ops, self._pending, self._growth = [], bytearray(), {}, 0
        return changes

    def replay(self, changes: Table) -> None:
        self.apply(WindowChanges.of_logged(self.schema, changes))

    def apply(self, changes: WindowChanges) -> None:
        rows, key_count = self._rows, self.schema.key_count
        for row, op in zip(changes.rows, changes.ops, strict=True):
            if op == DELETE:
                rows.pop(row[:key_count], None)
            else:
                rows[row[:key_count]] = row

    def _requests(self, publication: Publication) -> list[tuple[Row, int, bool, Row | None]]:
        """For each row: its values, its opcode, whether its key is null, and which old values it keeps."""
        rows, names = publication.rows, self.schema.column_names
        has_null_key = np.logical_or.reduce([is_missing(rows[key]) for key in names[: self.schema.key_count]])
        kept: Sequence[Row | None] = [None] * len(rows)
        if publication.kept:
            masks = [publication.kept.get(name, np.zeros(len(rows), np.bool_)) for name in names]
            for index in range(self.schema.key_count):
                masks[index] = np.zeros(len(rows), np.bool_)
            kept = list(zip(*(mask.tolist() for mask in masks), strict=True))
        ops = publication.op_of_each_row().tolist()
        return list(zip(_tuples(self.schema, rows), ops, has_null_key.tolist(), kept, strict=True))

    def _resolve_block(
        self, requests: Sequence[tuple[Row, int, bool, Row | None]], block: range, is_transaction: bool
    ) -> tuple[list[int], list[tuple[int, str]]]:
        """The rows that made changes, and those that were refused."""
        rows, pending, key_count = self._rows, self._pending, self.schema.key_count
        room = self._max_rows - len(rows) - self._growth
        staged: dict[Row, Row | None] = {}
        changes: list[Row] = []
        ops = bytearray()
        growth = 0
        applied, refusals = [], []
        for number in block:
            row, op, has_null_key, kept = requests[number]
            key = row[:key_count]
            old = staged[key] if key in staged else pending[key] if key in pending else rows.get(key)
            if cause := _refusal(op, has_null_key, old is not None, growth < room):
                refusals.append((number, cause))
                continue
            if op in (DELETE, SAFEDELETE):
                if old is None:
                    continue
                row, op, staged[key], growth = old, DELETE, None, growth - 1
            elif old is None:
                op, staged[key], growth = INSERT, row, growth + 1
            else:
                if kept:
                    row = tuple(was if keep else new for new, was, keep in zip(row, old, kept, strict=True))
                op, staged[key] = UPDATE, row
            changes.append(row)
            ops.append(op)
            applied.append(number)
        if refusals and is_transaction:
            causes = dict(refusals)
            shared = f"its transaction was refused: {refusals[0][1]}"
            return [], refusals + [(number, shared) for number in block if number not in causes]
        pending.update(staged)
        self._changes += changes
        self._ops += ops
        self._growth += growth
        return applied, refusals

    def _table(self, rows: Sequence[Row]) -> Table:
        return Table(
            {
                column.name: _column([row[index] for row in rows], column.qtype)
                for index, column in enumerate(self.schema.columns)
            }
        )


def _refusal(op: int, has_null_key: bool, is_present: bool, has_room: bool) -> str | None:
    if has_null_key:
        return "the key is null"
    if is_present:
        return "insert of a key that is already in the window" if op == INSERT else None
    if op == UPDATE:
        return "update of a key that is not in the window"
    if op == DELETE:
        return "delete of a key that is not in the window"
    return None if has_room or op == SAFEDELETE else "the window is full: raise maxWindowRows"


def _tuples(schema: TableSchema, table: Table) -> list[Row]:
    return list(zip(*(_cells(table[column.name], column.qtype) for column in schema.columns), strict=True))


def _cells(column: Column, qtype: QType) -> list[Any]:
    if qtype is not QType.LIST and isinstance(column, Vector | Symbols):
        return list(column.data.tolist() if isinstance(column, Vector) else column.tolist())
    items = encode_items(column)
    data = items.data.tobytes()
    return [data[start:end] for start, end in pairwise(items.offsets.tolist())]


def _column(cells: list[Any], qtype: QType) -> Column:
    if qtype is QType.LIST:
        data = np.frombuffer(b"".join(cells), np.uint8)
        return decode_items(Items(offsets_of(list(map(len, cells))), data))
    if qtype is QType.SYMBOL:
        positions = {name: position for position, name in enumerate(dict.fromkeys(cells))}
        return Symbols(np.array([positions[name] for name in cells], np.int32), list(positions))
    return Vector(qtype, np.array(cells, qtype.dtype))
