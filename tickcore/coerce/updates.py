"""Updates into the columns of a schema, and words for those that do not fit."""

import struct
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from tickcore.coerce._coerce import REASONS, Coercer
from tickcore.coerce._table_buffers import COLUMN_LIMIT
from tickcore.errors import DataError, LimitError
from tickcore.q import wire
from tickcore.q.qtypes import QType
from tickcore.q.schema import Schema, TableSchema
from tickcore.q.values import Symbols, Table, Vector, from_name
from tickcore.system.fs import Bytes
from tickcore.text.display import printable

Columns: TypeAlias = dict[str, Vector | Symbols | wire.Items]

REJECTION = struct.Struct("<iiii48s")
"""Reason, table, column, the type or count found, and a name: `Rejection` in _coerce.pxd."""

_OTHER_TYPES = {0: "a list", 98: "a table", 99: "a dictionary", 127: "a dictionary", -128: "an error"}


def table_of(columns: Columns) -> Table:
    return Table(
        {
            name: wire.decode_items(column) if isinstance(column, wire.Items) else column
            for name, column in columns.items()
        }
    )


def _describe_type(code: int) -> str:
    if code in _OTHER_TYPES or abs(code) not in set(QType):
        return _OTHER_TYPES.get(code, "a function")
    return QType(-code).label if code < 0 else f"a {QType(code).label} vector"


class TableCoercer(Coercer):
    """`names` is the domain of every symbol column taken. It only grows."""

    def __init__(self, schema: Schema) -> None:
        self.schema: Schema = {}
        self.names: list[bytes] = []
        self._indexes: dict[str, int] = {}
        self._layouts: dict[str, Sequence[str]] = {}
        for table in schema.values():
            self.add_table(table)

    def add_table(self, table: TableSchema) -> None:
        logged = table.as_logged()
        if not 0 < len(logged.columns) <= COLUMN_LIMIT:
            raise LimitError(f"{table.name} must have from 1 to {COLUMN_LIMIT:,} columns.")
        names = [from_name(name) for name in logged.column_names]
        qtypes = [column.qtype.value for column in logged.columns]
        self._indexes[table.name] = self.add_buffers(from_name(table.name), names, qtypes)
        self.schema[table.name] = logged

    def set_layout(self, table: str, names: Sequence[str]) -> None:
        """Say which columns unnamed values are. Leaving out the schema's others is then no padding."""
        places = {name: place for place, name in enumerate(self.schema[table].column_names)}
        self.set_places(self._indexes[table], [places.get(name, -1) for name in names])
        self._layouts[table] = names

    def layout(self, table: str) -> Sequence[str]:
        return self._layouts.get(table) or self.schema[table].column_names

    def add(self, table: str, data: Bytes, offset: int = 0) -> int:
        """Append the encoded data of one update and return its row count, or raise and append nothing."""
        if table not in self._indexes:
            raise DataError(f"the schema has no table {printable(table)}")
        if self.coerce_bytes(self._indexes[table], data, offset) < 0:
            raise DataError(self.explain())
        return self.row_count

    def has_rows(self, table: str) -> bool:
        return self.rows_held(self._indexes[table]) > 0

    def take_columns(self, table: str) -> Columns:
        self.names += self.symbols.names(len(self.names))
        columns: Columns = {}
        buffers = self.take_buffers(self._indexes[table])
        for column, (values, items) in zip(self.schema[table].columns, buffers, strict=True):
            if items is not None:
                columns[column.name] = wire.Items(np.frombuffer(values, np.int64), np.frombuffer(items, "u1"))
            elif column.qtype is QType.SYMBOL:
                columns[column.name] = Symbols(np.frombuffer(values, np.int32), self.names)
            else:
                columns[column.name] = Vector(column.qtype, np.frombuffer(values, column.qtype.dtype))
        return columns

    def take_table(self, table: str) -> Table:
        return table_of(self.take_columns(table))

    def explain(self) -> str:
        """Why the last update did not fit."""
        reason, index, column, found, name = REJECTION.unpack(self.last_rejection())
        return self.describe(list(self.schema)[index], reason, column, found, name)

    def describe(self, table: str, reason: int, place: int, found: int, name: bytes) -> str:
        columns = self.schema[table].columns
        match REASONS.get(reason):
            case "too many":
                return f"{table} has {len(self.layout(table))} columns, but the update has {found}"
            case "unknown":
                return f"{table} has no column {printable(name.rstrip(bytes(1)))} in the schema"
            case "dropped":
                return f"{table} has no column {self.layout(table)[place]} in the schema"
            case "form":
                return (
                    f"the update of {table} is {_describe_type(found)} that is not a row, columns or a table"
                )
            case "repeated":
                problem = "is named twice in the update"
            case "length":
                problem = "differs in length from the update's other columns"
            case "type" if columns[place].qtype is QType.LIST or -found == columns[place].qtype:
                problem = f"is a single {_describe_type(found)} where the update's other columns are lists"
            case "type":
                wanted = columns[place].qtype.label
                problem = f"is {wanted} in the schema, but {_describe_type(found)} in the update"
            case "lossy":
                wanted, given = columns[place].qtype.label, _describe_type(-abs(found))
                problem = f"is {wanted} in the schema, which cannot hold a {given} value in the update"
            case "too large":
                problem = "is an atom that is too large to repeat for every row. Send it as a column"
            case "unstorable":
                problem = "holds a function, an error or a misshapen table, which cannot be saved"
            case _:
                return f"the update of {table} is malformed, cut off or nested too deep"
        return f"{table}.{columns[place].name} {problem}"
