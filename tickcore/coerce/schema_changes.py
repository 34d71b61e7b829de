"""What becomes of a table's rows when its schema changes. Every tier, recovery and subscriber goes by this.

Rows keep the schema that they were logged under. A day holds every column that it ever had, as null in the
rows that lack it (`of_day`). A read has the table's columns and those of the latest day that it reads
(`for_reading`). Earlier days' values are converted only if none of them changes (`conform`).
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

from tickcore.coerce.updates import TableCoercer
from tickcore.errors import DataError
from tickcore.q.columns import concat, nulls
from tickcore.q.qtypes import QType
from tickcore.q.schema import ColumnSchema, TableSchema
from tickcore.q.values import Column, Table
from tickcore.q.wire import encode

_WIDER = {
    QType.BYTE: {QType.SHORT, QType.INT, QType.LONG, QType.REAL, QType.FLOAT},
    QType.SHORT: {QType.INT, QType.LONG, QType.REAL, QType.FLOAT},
    QType.INT: {QType.LONG, QType.FLOAT},
    QType.REAL: {QType.FLOAT},
    QType.MINUTE: {QType.TIMESPAN},
    QType.SECOND: {QType.TIMESPAN},
    QType.TIME: {QType.TIMESPAN},
}
"""The types that hold every value of each."""

_CONVERTED_ROWS = 1 << 22


def _holds(wide: QType, narrow: QType) -> bool:
    return wide in (narrow, QType.LIST) or wide in _WIDER.get(narrow, ())


def _common_type(one: QType, other: QType) -> QType:
    return one if _holds(one, other) else other if _holds(other, one) else QType.LIST


def of_day(declared: Sequence[TableSchema], with_rows: Sequence[TableSchema] | None = None) -> TableSchema:
    """The columns of all the definitions that a table had in a day, oldest first. Dropped ones come last.

    A column keeps the type of its rows, which were logged under `with_rows` (by default, under each), unless
    the latest definition widens it. Rows of unlike types, as two tickerplants may log, make it untyped.
    """
    columns: dict[str, ColumnSchema] = {}
    for table in reversed(declared):
        columns |= {column.name: column for column in table.columns if column.name not in columns}
    logged = [table.qtypes for table in (declared if with_rows is None else with_rows)]
    for name, column in columns.items():
        if qtypes := [each[name] for each in logged if name in each]:
            qtype = reduce(_common_type, qtypes)
            columns[name] = column if _holds(column.qtype, qtype) else ColumnSchema(name, qtype)
    return replace(declared[-1], columns=tuple(columns.values()))


def for_reading(table: TableSchema, latest_read: TableSchema) -> TableSchema:
    """The schema of a read of `table`, whose latest day has the schema `latest_read`."""
    return table if latest_read == table else of_day([latest_read, table], [latest_read])


def retyped(earlier: TableSchema, later: TableSchema) -> list[ColumnSchema]:
    """The columns of `earlier` that `later` has in another type."""
    qtypes = later.qtypes
    return [column for column in earlier.columns if qtypes.get(column.name, column.qtype) is not column.qtype]


def earlier_places(table: TableSchema, column_lists: Iterable[list[str]]) -> list[list[int]]:
    """Where the columns that a feed may still send are now.

    A list is of no use if one of them is gone, or if another column is now the one that is stamped.
    """
    names = table.column_names
    return [
        list(map(names.index, earlier))
        for earlier in column_lists
        if earlier[0] == names[0] and set(earlier) < set(names)
    ]


class TypeConflict(DataError):
    """Rows have a value that the type of a read cannot hold."""


def conform(rows: Table, schema: TableSchema, names: Iterable[str], place: object) -> Table:
    """The named columns of `schema`. One that `rows` lack is null. `place` says where the rows are from.

    An untyped column goes with any other: it is saved as a vector on a day when its cells are like atoms.
    """
    qtypes = schema.qtypes
    columns = {}
    for name in names:
        column, qtype = rows.columns.get(name), qtypes[name]
        if column is None:
            column = nulls(qtype, len(rows))
        elif column.qtype is not qtype and QType.LIST not in (qtype, column.qtype):
            try:
                column = _converted(column, qtype)
            except DataError:
                raise TypeConflict(
                    f"type: column {name} of {schema.name} is {column.qtype.label} in {place}, and "
                    f"{qtype.label} in later rows, which cannot hold all its values. Leave that column out, "
                    "or read those dates apart from the later ones."
                ) from None
        columns[name] = column
    return Table(columns)


def unfit_columns(rows: Table, earlier: TableSchema, later: TableSchema) -> list[ColumnSchema]:
    """The columns of `earlier` whose values in `rows` could not be logged under `later`."""

    def fits(name: str) -> bool:
        try:
            return later.qtypes[name] in (conform(rows, later, [name], "")[name].qtype, QType.LIST)
        except TypeConflict:
            return False

    return [column for column in retyped(earlier, later) if len(rows) and not fits(column.name)]


def _converted(column: Column, qtype: QType) -> Column:
    """By the rules for a value in a log."""
    coercer = TableCoercer({"t": TableSchema("t", (ColumnSchema("c", qtype),))})
    parts = [nulls(qtype, 0)]
    for start in range(0, len(column), _CONVERTED_ROWS):
        coercer.add("t", encode(Table({"c": column.take(slice(start, start + _CONVERTED_ROWS))})))
        parts.append(coercer.take_table("t")["c"])
    return concat(parts)
