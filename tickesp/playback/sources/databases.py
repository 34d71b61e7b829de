"""Query results as sources: from any ODBC driver, and from a kdb+ process through PyKX."""

import datetime
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from tickcore.coerce.updates import TableCoercer
from tickcore.errors import DataError, PeerError, import_extra
from tickcore.ipc.address import Address
from tickcore.ipc.auth.login import DEFAULT_TIMEOUT_S
from tickcore.ipc.frames import HEADER_BYTES
from tickcore.q import wire
from tickcore.q.columns import nulls
from tickcore.q.qtypes import DAY_NS, QType
from tickcore.q.schema import OP_COLUMN, TableSchema
from tickcore.q.values import Dictionary, Table, Vector
from tickesp import odbc
from tickesp.playback.sources.logs import checked_batch, from_logged
from tickesp.playback.sources.source import BATCH_ROWS
from tickesp.records import RecordBatch
from tickesp.text.header import FieldMap, header_score, plan_by_name
from tickesp.text.reading import RawRecords, Reading, typed_batch

_FETCH_ROWS = 8192
_WHOLE_NUMBER = re.compile(rb"0|-?[1-9][0-9]{0,18}")
_TEXT_TYPES = (QType.LIST, QType.SYMBOL, QType.CHAR)
_FETCHED_AS_TEXT = {
    odbc.SqlDialect.MARIADB: "TYPE_TIME",
    odbc.SqlDialect.SQLITE: "TINYINT SMALLINT INTEGER BIGINT DOUBLE TYPE_DATE TYPE_TIME TYPE_TIMESTAMP",
}
"""The types that a driver would spoil: ODBC's time has no sign, days or fraction, and SQLite's `integer`
holds 64 bits, or any other value, where its driver gives 32."""


def _plan(names: Sequence[str], table: TableSchema, reading: Reading) -> FieldMap:
    if len(names) == len(table.columns) and not header_score(names, table):
        reading.note(f"the result's columns are not named as those of {table.name}, and are taken in order")
        names = table.column_names
    return plan_by_name(names, table, reading, f"the result of the {reading.source_name} query")


def odbc_batches(
    data_source: str, query: str, max_string_size: int, reading: Reading
) -> Iterator[RecordBatch]:
    pyodbc = odbc.load_pyodbc()
    table = reading.default_table()
    try:
        with closing(odbc.connect(data_source, int(DEFAULT_TIMEOUT_S))) as connection:
            dialect = odbc.dialect_of(connection)
            for name in _FETCHED_AS_TEXT.get(dialect, "").split():
                connection.add_output_converter(getattr(pyodbc, f"SQL_{name}"), _decoded)
            if dialect is odbc.SqlDialect.POSTGRESQL:
                query = _with_times_as_text(connection, query)
            cursor = connection.execute(query)
            if cursor.description is None:
                raise DataError("the ODBC statement gives no rows. Use a query, such as a SELECT.")
            plan = _plan([column[0] for column in cursor.description], table, reading)
            row_count = 0
            while rows := cursor.fetchmany(_FETCH_ROWS):
                yield typed_batch(_as_text(rows, row_count, table, plan, max_string_size), reading)
                row_count += len(rows)
    except (pyodbc.Error, UnicodeError) as error:
        raise PeerError(f"the ODBC source failed: {error.args[-1]}") from None


def _decoded(value: bytes | None) -> str | int | None:
    if value is None:
        return None
    return int(value) if _WHOLE_NUMBER.fullmatch(value) else value.decode()


def _with_times_as_text(connection: Any, query: str) -> str:
    """PostgreSQL's driver gives today's date for one that it cannot hold, such as `-infinity`."""
    rows = "(\n{}\n) AS given".format(query.rstrip("; \t\r\n"))
    try:
        description = connection.execute(f"SELECT * FROM {rows} LIMIT 0").description
    except odbc.load_pyodbc().Error:  # Not every statement that gives rows can be a subquery.
        connection.rollback()
        return query
    items = [
        'c{}{} AS "{}"'.format(
            place,
            "::text" if issubclass(python_type, datetime.date | datetime.time) else "",
            name.replace('"', '""'),
        )
        for place, (name, python_type, *_) in enumerate(description)
    ]
    aliases = ", ".join(f"c{place}" for place in range(len(items)))
    return f"SELECT {', '.join(items)} FROM {rows} ({aliases})"


def _as_text(
    rows: Sequence[Sequence[Any]],
    row_count_before: int,
    table: TableSchema,
    plan: FieldMap,
    max_string_size: int,
) -> RawRecords:
    """Drivers differ in the types that they give, so every value is read from its text."""
    fields = list(zip(*rows, strict=True))
    types = table.qtypes
    causes = {
        row: f"{name} is {len(value):,} long, over the limit of {max_string_size:,}. Raise -S"
        for name, index in plan.fields.items()
        if types[name] in _TEXT_TYPES
        for row, value in enumerate(fields[index])
        if isinstance(value, str | bytes | bytearray) and len(value) > max_string_size
    }

    def texts(index: int | None, qtype: QType | None = None) -> pa.Array | None:
        return (
            None if index is None else pa.array([_text(value, qtype) for value in fields[index]], pa.binary())
        )

    places = np.arange(row_count_before + 1, row_count_before + len(rows) + 1)
    cells = {name: texts(index, types[name]) for name, index in plan.fields.items()}
    return RawRecords(
        table, cells, places, places, ops=texts(plan.op_field), dates=texts(plan.date_field), causes=causes
    )


def _text(value: object, qtype: QType | None) -> bytes | None:
    if value is None:
        return None
    if isinstance(value, bytes | bytearray):
        return value.hex().encode() if qtype in (QType.BYTE, QType.GUID) else bytes(value)
    if qtype is QType.BYTE and isinstance(value, int):
        return b"0x%02x" % value
    return (f"{value:f}" if isinstance(value, Decimal) else str(value)).encode()


def kdb_batches(address: Address, query: str, reading: Reading) -> Iterator[RecordBatch]:
    table = reading.default_table()
    result = _ask_kdb(address, query)
    columns = list(result.columns.values())
    plan = _plan(list(result.columns), table, reading)
    fields = plan.fields | (
        {OP_COLUMN: plan.op_field} if table.key_count and plan.op_field is not None else {}
    )
    whole = {
        column.name: columns[fields[column.name]]
        if column.name in fields
        else nulls(column.qtype, len(result))
        for column in table.as_logged().columns
    }
    coercer = TableCoercer({table.name: table})
    try:
        coercer.add(table.name, wire.encode(Table(whole)))
    except DataError as error:
        raise DataError(f"the result of the kdb query does not fit: {error}. Cast it in the query.") from None
    rows = coercer.take_table(table.name)
    dates = None if plan.date_field is None else columns[plan.date_field]
    if dates is not None:
        reading.note_dropped_date(table)
    places = np.arange(1, len(rows) + 1)
    for start in range(0, len(rows), BATCH_ROWS):
        span = slice(start, start + BATCH_ROWS)
        records = from_logged(rows.take(span), table, places[span], reading.shines_through)
        if isinstance(dates, Vector) and dates.qtype is QType.DATE:
            records = replace(records, base_ns=dates.data[span].astype(np.int64) * DAY_NS)
        yield checked_batch([records])


def _ask_kdb(address: Address, query: str) -> Table:
    os.environ.setdefault("PYKX_UNLICENSED", "true")
    pykx = import_extra("pykx", "pykx")
    login = {"username": address.user, "password": address.password}
    try:
        with pykx.SyncQConnection(
            address.host, address.port, no_ctx=True, connection_timeout=DEFAULT_TIMEOUT_S, **login
        ) as connection:
            message = pykx.serialize(connection(query), mode=3).copy()
    except (pykx.PyKXException, RuntimeError, OSError) as error:
        raise PeerError(f"the kdb source at {address} failed: {error}") from None
    match wire.decode(message[HEADER_BYTES:]):
        case Table() as result:
            return result
        case Dictionary(Table() as keys, Table() as values):
            return Table(keys.columns | values.columns)
    raise DataError("the result of the kdb query is not a table. Use a select.")
