"""A query's result as a table for the terminal, as CSV or as JSON."""

import json
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from tickcore.q.columns import column_of, is_null
from tickcore.q.qtypes import QType
from tickcore.q.values import (
    NIL,
    Atom,
    Column,
    Dictionary,
    Nested,
    Symbols,
    Table,
    Value,
    Vector,
    symbols,
    text_of,
    to_name,
)
from tickcore.text.display import cell, literal, render

_CHUNK_ROWS = 1 << 16
_ALONE = "x"
"""The heading of a result that has none. Only there is a list of chars one string."""


def show(value: Value, max_rows: int) -> None:
    print(render(value, max_rows))
    rows = value.keys if isinstance(value, Dictionary) else value
    if isinstance(rows, Table) and len(rows) > max_rows:
        print(f"{max_rows:,} of {len(rows):,} rows. For more, use --rows, --csv or --json.", file=sys.stderr)


def _as_table(value: Value, name: str = _ALONE) -> Table:
    """A dictionary's keys lead its values, and anything else is one column."""
    match value:
        case Table():
            return value
        case Dictionary(keys, values):
            left, right = _as_table(keys, "key").columns, _as_table(values, "value").columns
            return Table(left | {f"{name}1" if name in left else name: right[name] for name in right})
        case list():
            return Table({name: column_of(value)})
        case Vector() | Symbols() | Nested() if value.qtype is not QType.CHAR or name != _ALONE:
            return Table({name: value})
    return Table({name: column_of([value])})


def _chunks(table: Table) -> Iterator[Table]:
    return (table.take(slice(start, start + _CHUNK_ROWS)) for start in range(0, len(table), _CHUNK_ROWS))


def csv_chunks(value: Value) -> Iterator[bytes]:
    """Text that a spreadsheet would run as a formula, a heading included, gains an apostrophe."""
    import pyarrow.compute as pc

    from tickesp.text.formats import format_column
    from tickesp.text.writing import quote

    def lines(table: Table) -> bytes:
        fields = [
            quote(format_column(column, column.qtype, guards_formulas=True), ",")
            for column in table.columns.values()
        ]
        return b"".join(
            (line or b'""') + b"\n" for line in pc.binary_join_element_wise(*fields, b",").to_pylist()
        )

    table = _as_table(value)
    yield lines(Table({name: symbols([name]) for name in table.columns}))
    yield from map(lines, _chunks(table))


def _items(column: Column) -> list[Any]:
    """Nulls are null, times are ISO 8601, and infinities are q's words for them."""
    if not isinstance(column, Vector | Symbols):
        return [_document(item) for item in column]
    if isinstance(column, Symbols):
        items: list[Any] = [to_name(name) for name in column.tolist()]
    elif column.qtype is QType.CHAR:
        items = [to_name(bytes([code])) for code in column.data.tolist()]
    elif column.qtype.is_temporal or column.qtype is QType.GUID:
        from tickesp.text.formats import format_column

        items = [
            text and text.decode()
            for text in format_column(column, column.qtype, guards_formulas=False).to_pylist()
        ]
    else:
        items = (
            column.data.astype(str).astype(float) if column.qtype is QType.REAL else column.data
        ).tolist()
        if column.data.dtype.kind in "if":
            for row in np.flatnonzero(np.abs(column.data) == column.qtype.infinity).tolist():
                items[row] = cell(column[row])
    for row in np.flatnonzero(is_null(column)).tolist():
        items[row] = None
    return items


def _records(table: Table) -> list[dict[str, Any]]:
    rows = zip(*map(_items, table.columns.values()), strict=True)
    return [dict(zip(table.columns, row, strict=True)) for row in rows]


def _document(value: Value) -> Any:
    match value:
        case Vector(QType.CHAR):
            return text_of(value)
        case Atom():
            return _items(column_of([value]))[0]
        case Dictionary(Symbols() as keys, values) if len(set(keys.tolist())) == len(keys):
            items = _records(values) if isinstance(values, Table) else _items(_list(values))
            return dict(zip(map(to_name, keys.tolist()), items, strict=True))
        case Table() | Dictionary():
            return _records(_as_table(value))
        case Vector() | Symbols() | Nested() | list():
            return _items(_list(value))
    return None if value == NIL else literal(value)


def _list(value: Value) -> Column:
    return value if isinstance(value, Vector | Symbols | Nested) else _as_table(value)[_ALONE]


def json_chunks(value: Value) -> Iterator[str]:
    """A table is an array of objects, one to a line."""
    if not isinstance(value.keys if isinstance(value, Dictionary) else value, Table):
        yield json.dumps(_document(value)) + "\n"
        return
    yield "["
    for number, chunk in enumerate(_chunks(_as_table(value))):
        yield "," * (number > 0) + "\n" + ",\n".join(map(json.dumps, _records(chunk)))
    yield "\n]\n"
