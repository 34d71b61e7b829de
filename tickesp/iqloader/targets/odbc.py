"""Any ODBC source. ODBC has no bulk load, so inserts too are batched statements."""

import datetime
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tickcore.errors import UsageError
from tickcore.system.fs import FileSystem
from tickesp import odbc
from tickesp.iqloader.config import TargetConfig
from tickesp.iqloader.layout import ArchiveLayout, ColumnKind, Field
from tickesp.iqloader.lines import Delimiters
from tickesp.iqloader.spool import Part
from tickesp.iqloader.targets.base import Row, Target
from tickesp.iqloader.targets.mariadb import MariaDb

_SQL_TYPES = {
    ColumnKind.BOOLEAN: "SQL_SMALLINT",
    ColumnKind.SHORT: "SQL_SMALLINT",
    ColumnKind.EXTRA_NS: "SQL_SMALLINT",
    ColumnKind.INT: "SQL_INTEGER",
    ColumnKind.LONG: "SQL_BIGINT",
    ColumnKind.DURATION_NS: "SQL_BIGINT",
    ColumnKind.REAL: "SQL_DOUBLE",
    ColumnKind.FLOAT: "SQL_DOUBLE",
    ColumnKind.TEXT: "SQL_LONGVARCHAR",
    ColumnKind.DATE: "SQL_TYPE_DATE",
    ColumnKind.MICROS: "SQL_TYPE_TIMESTAMP",
}
_PARSERS: dict[str, Callable[[str], object]] = {
    "SQL_SMALLINT": int,
    "SQL_INTEGER": int,
    "SQL_BIGINT": int,
    "SQL_DOUBLE": float,
}
_TYPE_NAMES = {bool: "BOOLEAN", int: "INTEGER", float: "DOUBLE", datetime.date: "DATE"}
_REAL_PRECISIONS = (7, 9, 24)
"""Drivers give that of a 4-byte float in digits or in bits."""


def _parameters(fields: Sequence[Field], rows: list[Row]) -> list[list[object]]:
    parsers = [_PARSERS.get(_SQL_TYPES.get(field.kind, ""), str) for field in fields]
    return [
        [None if cell is None else parse(cell) for cell, parse in zip(row, parsers, strict=True)]
        for row in rows
    ]


class Odbc(Target):
    add_column = "ADD"

    def __init__(self, config: TargetConfig, batch_rows: int, fs: FileSystem) -> None:
        super().__init__(config, batch_rows, fs)
        self._pyodbc = odbc.load_pyodbc()
        self.failures = self._pyodbc.Error
        self._dialect = odbc.SqlDialect.STANDARD
        self._mariadb: MariaDb | None = None

    def connect(self) -> Any:
        connection = odbc.connect(self.config.location)
        if not connection.getinfo(self._pyodbc.SQL_TXN_CAPABLE):
            raise UsageError(
                "this ODBC source has no transactions, and rows could be archived twice. Use another."
            )
        self.quote_mark = connection.getinfo(self._pyodbc.SQL_IDENTIFIER_QUOTE_CHAR).strip() or '"'
        self.types, self._dialect = self.type_names(connection), odbc.dialect_of(connection)
        if self._dialect is odbc.SqlDialect.MARIADB:
            self._mariadb = MariaDb(connection)
            self.types = self.types | self._mariadb.types
        return connection

    def begin(self) -> None:
        """Connecting tells how names are quoted."""
        _ = self.connection

    def type_names(self, connection: Any) -> dict[ColumnKind, str]:
        """The driver's first name for each type, leaving out those with a time zone."""
        types = {ColumnKind.NAME: "VARCHAR(255)", ColumnKind.GUID: "CHAR(36)"}
        for kind, code in _SQL_TYPES.items():
            names = [
                row[0] for row in connection.cursor().getTypeInfo(getattr(self._pyodbc, code)).fetchall()
            ]
            standard = code.removeprefix("SQL_").removeprefix("TYPE_")
            types[kind] = next((name for name in names if not name.endswith(("tz", "zone"))), standard)
        return types

    def key_types(self, layout: ArchiveLayout) -> dict[ColumnKind, str]:
        return self.types | (self._mariadb.key_types(layout) if self._mariadb else {})

    def type_name(self, column: Any) -> str:
        _, python_type, _, _, precision, *_ = column
        if self._dialect is odbc.SqlDialect.SQLITE:
            return ""  # It keeps any value in any column.
        if python_type is datetime.datetime:
            return f"TIMESTAMP({max(precision - len('2024-01-02 09:30:00.'), 0)})"
        if python_type is float and precision in _REAL_PRECISIONS:
            return "REAL"
        return _TYPE_NAMES.get(python_type, "")

    def check_table(self, layout: ArchiveLayout) -> None:
        if self._mariadb:
            self._mariadb.check_table(layout, self.table(layout))

    def insert_lines(self, layout: ArchiveLayout, text: str, delimiters: Delimiters) -> None:
        for rows in self.batches(text, delimiters):
            values = _parameters(layout.fields, rows)
            self.connection.cursor().executemany(self.insert_statement(layout), values)

    def insert(self, part: Part, path: Path, delimiters: Delimiters) -> None:
        self.insert_lines(part.layout, path.read_bytes().decode(), delimiters)

    def _where(self, layout: ArchiveLayout) -> str:
        return f"WHERE {self.assignments(layout, layout.keys, ' AND ')}"

    def update(self, layout: ArchiveLayout, rows: list[Row]) -> int:
        """A statement for each row, as in pyodbc's `executemany`, which does not tell how many matched."""
        table, where = self.table(layout), self._where(layout)
        statement = f"UPDATE {table} SET {self.assignments(layout, layout.others, ', ')} {where}"
        others, keys = ([*map(layout.fields.index, fields)] for fields in (layout.others, layout.keys))
        cursor, total = self.connection.cursor(), 0
        for row in _parameters(layout.fields, rows):
            count = cursor.execute(statement, [row[place] for place in others + keys]).rowcount
            if count < 1:  # MariaDB does not count a row that had these values already.
                key = [row[place] for place in keys]
                [(count,)] = self.run(f"SELECT COUNT(*) FROM {table} {where}", key).fetchall()
            total += int(count)
        return total

    def delete(self, layout: ArchiveLayout, keys: list[Row]) -> int | None:
        statement, cursor = (
            f"DELETE FROM {self.table(layout)} {self._where(layout)}",
            self.connection.cursor(),
        )
        counts = [cursor.execute(statement, key).rowcount for key in _parameters(layout.keys, keys)]
        return None if -1 in counts else int(sum(counts))
