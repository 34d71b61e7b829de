"""Reading the arguments of functions, and applying a function item by item."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias, TypeVar

import numpy as np

from tickcore.q.columns import column_of, concat, nulls
from tickcore.q.qtypes import QType
from tickcore.q.values import (
    NIL,
    Array,
    Atom,
    Column,
    Dictionary,
    Mixed,
    Nested,
    Symbols,
    Table,
    Value,
    Vector,
    symbols,
    to_name,
    vector,
)
from tickquery.budget import BUDGET
from tickquery.errors import wrong_length, wrong_type

Flat: TypeAlias = Vector | Symbols
T = TypeVar("T")

INTEGERS = (QType.BOOLEAN, QType.BYTE, QType.SHORT, QType.INT, QType.LONG)
FLOATS = (QType.REAL, QType.FLOAT)
NUMBERS = INTEGERS + FLOATS
LISTS = (Vector, Symbols, Nested, list)
COLUMNS = (*LISTS, Table)
"""What has an item for each row. A table is a list of dictionaries."""


def watched(items: Sequence[T]) -> Iterator[T]:
    """The items of a loop in Python, which may be long: the query can be stopped between them."""
    budget = BUDGET.get()
    for item in items:
        budget.check()
        yield item


def collapsed(items: Sequence[Value]) -> Column:
    """A list as a column holds it. Like dictionaries stay a general list until `tabulated` sees them."""
    return column_of(items) if items else Mixed()


def tabulated(value: Value) -> Value:
    """In q, a list of dictionaries with the same symbols for keys is a table, however it came about."""
    if isinstance(value, Dictionary) and isinstance(value.values, list):
        return replace(value, values=tabulated(value.values))
    if not (isinstance(value, list) and value and isinstance(head := value[0], Dictionary)):
        return value
    names = as_names("flip", head.keys) if isinstance(head.keys, Symbols) else []
    if not names or len(set(names)) < len(names):
        return value
    rows = []
    for item in watched(value):
        if not (isinstance(item, Dictionary) and item.keys == head.keys):
            return value
        rows.append(as_column("flip", item.values))
        if len(rows[-1]) != len(names):
            raise wrong_length("the keys and values of a dictionary", len(names), len(rows[-1]))
    return Table(dict(zip(names, map(collapsed, zip(*rows, strict=True)), strict=True)))


def record(table: Table, row: int = 0) -> Dictionary:
    return Dictionary(symbols(table.columns), collapsed([column[row] for column in table.columns.values()]))


def as_column(verb: str, value: Value) -> Column:
    """As `as_list`, but a table gives its rows, because a column cannot be a table."""
    if isinstance(value, Table):
        return Mixed(record(value, row) for row in watched(range(len(value))))
    return as_list(verb, value)


def as_list(verb: str, value: Value) -> Column:
    """A list as it is, and an atom as a list of one."""
    if isinstance(value, Atom):
        return vector(value.qtype, [value.value])
    if isinstance(value, Vector | Symbols | Nested | Mixed):
        return value
    if isinstance(value, list):
        return collapsed(value)
    raise wrong_type(verb, value)


def as_vector(verb: str, value: Value) -> Vector:
    """Values that arithmetic can use."""
    if isinstance(value, Vector) and value.qtype is not QType.GUID:
        return value
    raise wrong_type(verb, value)


def as_count(verb: str, value: Value) -> int:
    if (
        isinstance(value, Atom)
        and value.qtype in INTEGERS
        and (value.value != value.qtype.null or not value.value)
    ):
        return int(value.value)
    raise wrong_type(verb, value)


def as_names(verb: str, value: Value) -> list[str]:
    names = as_list(verb, value)
    if len(names) and not isinstance(names, Symbols):
        raise wrong_type(verb, value)
    return [to_name(name) for name in names.tolist()] if isinstance(names, Symbols) else []


def native(data: Array, dtype: type) -> Array:
    """An array that a native loop can read. Vectors that came over the wire may not be aligned."""
    return np.require(data, dtype, ["C", "A"])


def null_mask(column: Vector) -> Array | None:
    """Which numbers are null, or None if none is. The usual answer costs one read and no memory."""
    data = column.data
    if data.dtype.kind not in "if" or not len(data):
        return None
    lowest = data.min()
    if data.dtype.kind == "f":
        return np.isnan(data) if np.isnan(lowest) else None
    return data == lowest if lowest == column.qtype.null else None


def without_nulls(column: Vector, replacement: float) -> Array:
    mask = null_mask(column)
    return column.data if mask is None else np.where(mask, column.data.dtype.type(replacement), column.data)


def with_nulls(qtype: QType, data: Array, *masks: Array | None) -> Vector:
    for mask in masks:
        if mask is not None:
            data = np.where(mask, qtype.dtype.type(qtype.null), data)
    return Vector(qtype, data.astype(qtype.dtype, copy=False))


def blank(column: Column) -> Column:
    """One missing value of a column's type. In a general list, it is of the first item's type."""
    if isinstance(column, Nested):
        return Nested(np.zeros(2, np.int64), column.items.take(slice(0)))
    if isinstance(column, Symbols | Vector):
        return nulls(column.qtype, 1)
    return collapsed([_missing(column[0]) if column else []])


def _missing(like: Value) -> Value:
    match like:
        case Atom(qtype):
            return nulls(qtype, 1)[0]
        case Vector() | Symbols() | Table():
            return like.take(slice(0))
        case Dictionary(Symbols() as keys, items):
            return Dictionary(keys, collapsed([_missing(item) for item in as_column("first", items)]))
    return NIL if like == NIL else []


def pick(column: Column, rows: Array) -> Column:
    """The items at `rows`, with a null wherever there is no such row."""
    missing = (rows < 0) | (rows >= len(column))
    if not missing.any():
        return take(column, rows)
    found = take(column, rows[~missing])
    return take(concat([found, blank(column)]), np.where(missing, len(found), np.cumsum(~missing) - 1))


def take(column: Column, rows: Array) -> Column:
    taken = column.take(rows)
    return collapsed(taken) if isinstance(taken, Mixed) else taken


def repeated(value: Value, count: int) -> Column:
    return take(collapsed([value]), np.zeros(count, np.int64))


def itemwise(verb: str, kernel: Callable[..., Column], *values: Value) -> Value:
    """Apply `kernel` to atoms and vectors, however deep. It gets vectors of one length, or of one item."""
    if all(isinstance(value, Atom) for value in values):
        return kernel(*(as_list(verb, value) for value in values))[0]
    wholes = [value for value in values if not isinstance(value, Atom)]

    def inside(part: Value) -> Value:
        return itemwise(verb, kernel, *(value if isinstance(value, Atom) else part for value in values))

    match wholes:
        case [Dictionary(keys, items)]:
            return Dictionary(keys, inside(items))
        case [Table(columns)]:
            return Table({name: as_list(verb, inside(column)) for name, column in columns.items()})
        case [Nested(offsets, items)] if isinstance(flat := inside(items), Vector | Symbols):
            return Nested(offsets, flat)
    if not all(isinstance(whole, LISTS) for whole in wholes):
        raise wrong_type(verb, *values)
    lists = [as_list(verb, value) for value in values]
    lengths = {len(as_list(verb, whole)) for whole in wholes}
    if len(lengths) > 1:
        raise wrong_length(f"the arguments of {verb}", *lengths)
    if all(isinstance(column, Vector | Symbols) for column in lists):
        return kernel(*lists)
    pairs = list(zip(values, lists, strict=True))
    return collapsed(
        [
            itemwise(
                verb, kernel, *(value if isinstance(value, Atom) else column[row] for value, column in pairs)
            )
            for row in watched(range(lengths.pop()))
        ]
    )
