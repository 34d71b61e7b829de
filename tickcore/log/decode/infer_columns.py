"""Reading a table's columns off the data of its updates."""

from collections.abc import Sequence
from itertools import chain

from tickcore.log.decode._scan import form_of_update
from tickcore.q import wire
from tickcore.q.columns import column_of
from tickcore.q.qtypes import QType
from tickcore.q.schema import ColumnSchema
from tickcore.q.values import Atom, Dictionary, Symbols, Table, Value, Vector, to_name


def _cell_type(cell: Value) -> QType:
    return cell.qtype if isinstance(cell, Atom) else QType.LIST


def _column_type(column: Value) -> QType:
    column = column_of(column) if isinstance(column, list) else column
    return column.qtype if isinstance(column, Atom | Vector | Symbols) else QType.LIST


def updates_in(data: Value) -> Sequence[Value]:
    """The items of a list of rows or of dictionaries, and otherwise `data` alone."""
    if isinstance(data, list) and form_of_update(wire.encode(data)) in ("rows", "dictionaries"):
        return data
    return [data]


def column_types(data: Value) -> list[QType]:
    """The types in a row, or in a list of columns."""
    if isinstance(data, Vector | Symbols):
        return [data.qtype] * len(data)
    if not isinstance(data, list):
        return []
    return list(map(_cell_type if form_of_update(wire.encode(data)) == "row" else _column_type, data))


def named_columns(data: Value) -> tuple[ColumnSchema, ...]:
    """The columns of a table, keyed or not, or of one or more dictionaries; none if `data` names none."""
    match data:
        case Table(columns):
            return tuple(ColumnSchema(name, column.qtype) for name, column in columns.items())
        case Dictionary(Table() as keys, Table() as values):
            return named_columns(keys) + named_columns(values)
        case Dictionary(Symbols() as keys, values) if len(types := column_types(values)) == len(keys):
            return tuple(map(ColumnSchema, map(to_name, keys.tolist()), types))
        case list() if all(isinstance(item, Dictionary) for item in data):
            firsts: dict[str, ColumnSchema] = {}
            for column in chain.from_iterable(map(named_columns, data)):
                firsts.setdefault(column.name, column)
            return tuple(firsts.values())
    return ()
