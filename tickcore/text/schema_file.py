"""Schema files: the empty-table definitions of a kdb+tick `sym.q`."""

import logging
import re
from dataclasses import replace
from pathlib import Path

from tickcore.errors import DataError, UsageError
from tickcore.q.qtypes import QType
from tickcore.q.schema import OP_COLUMN, ColumnSchema, Schema, TableSchema, is_plain_name
from tickcore.q.values import Dictionary, Table, Value
from tickcore.text.constants import evaluate
from tickcore.text.display import printable
from tickcore.text.statements import read_statements

_log = logging.getLogger(__name__)

MAX_COLUMNS = 200_000
"""Of all a file's definitions together: a line that copies a table is short, however wide that is."""

_ASSIGNMENT = re.compile(r"(?:([A-Za-z]\w*)\s*::?|`([A-Za-z]\w*)\s+set\b)\s*(.*)", re.DOTALL)
_MAKES_A_TABLE = re.compile(r'[^{"]*(\(\s*\[|\bflip\b)')
_FROM_ANOTHER = re.compile(r"(?:0\s*#|\d\s*!|`[`\w]*\s+xkey\s|update\s+`[gpsu]#\w+\s+from\s)?\s*(\w+)")


def read_schema(path: Path) -> Schema:
    """Every table that the file defines. Other statements are skipped with a note."""
    known: dict[str, Value] = {}
    schema: Schema = {}
    column_count = 0
    for statement in read_statements(path):
        match = _ASSIGNMENT.fullmatch(statement.text)
        name, text = (match[1] or match[2], match[3]) if match else ("", "")
        source = _FROM_ANOTHER.fullmatch(text)
        # Skipping a line that changes a table would leave its columns in the wrong number or order.
        if not (_MAKES_A_TABLE.match(text) or name in known or (source and source[1] in known)):
            shown = printable(statement.text[:40])
            _log.info("%s: skipped, as it defines no table: %s", statement.place, shown)
            continue
        try:
            known[name] = evaluate(text, known)
            schema[name] = _table_schema(name, known[name])
        except DataError as error:
            raise UsageError(f"{statement.place}: cannot read the table {name}: {error}.") from None
        column_count += len(schema[name].columns)
        if column_count > MAX_COLUMNS:
            raise UsageError(
                f"{statement.place}: the file is past its limit of {MAX_COLUMNS:,} columns in all."
            )
    if not schema:
        raise UsageError(
            f"{path} defines no table. A definition looks like trade:([]time:`timespan$();sym:`symbol$())."
        )
    return schema


def _table_schema(name: str, value: Value) -> TableSchema:
    match value:
        case Table():
            schema = TableSchema.of(name, value)
        case Dictionary(Table(keys), Table(others)):
            schema = replace(TableSchema.of(name, Table(keys | others)), key_count=len(keys))
        case _:
            raise DataError("its value is not a table")
    if not schema.columns:
        raise DataError("it has no columns")
    for word in (name, *schema.column_names):
        if not is_plain_name(word):
            raise DataError(f"{printable(word[:40])} is not a name: use a letter, then letters, digits or _")
    if schema.key_count and OP_COLUMN in schema.column_names:
        raise DataError(f"a keyed table is logged with a column named {OP_COLUMN}, so rename its own")
    return replace(schema, columns=tuple(map(_with_sym_typed, schema.columns)))


def _with_sym_typed(column: ColumnSchema) -> ColumnSchema:
    """In q, `sym:()` becomes a symbol column with its first row. Sorts and filters must know sooner."""
    is_untyped_sym = column.name == "sym" and column.qtype is QType.LIST
    return replace(column, qtype=QType.SYMBOL) if is_untyped_sym else column


def _format_column(column: ColumnSchema) -> str:
    if column.qtype is QType.LIST:
        return f"{column.name}:()"
    attribute = f"`{column.attribute.letter}#" if column.attribute else ""
    return f"{column.name}:{attribute}`{column.qtype.label}$()"


def format_schema(schema: Schema) -> str:
    lines = []
    for table in schema.values():
        columns = [_format_column(column) for column in table.columns]
        keys, others = columns[: table.key_count], columns[table.key_count :]
        lines.append(f"{table.name}:([{'; '.join(keys)}] {'; '.join(others)})\n")
    return "".join(lines)
