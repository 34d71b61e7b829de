"""One Arrow schema for all of a table's rows, though q says nothing of what an untyped column holds.

A form starts from a sample. Rows that do not fit it raise `Misfit`, which has the wider form to start again
with: binary for text that is not UTF-8, and kdb+'s own encoding for a column of unlike values.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from hdb.read.by_sym import dates_of
from tickcore.arrow.forms import ENCODED, TYPE_KEY
from tickcore.arrow.outgoing import arrow_schema, encoded_array, labelled_array, to_arrow
from tickcore.arrow.threads import for_each_column
from tickcore.errors import DataError
from tickcore.q.qtypes import QType
from tickcore.q.values import Column, Mixed, Nested, Table
from tickquery.source import TableSource

_SAMPLE_ROWS = 1000


class Misfit(DataError):
    def __init__(self, message: str, wider: ArrowForm) -> None:
        super().__init__(message)
        self.wider = wider


def _is_blank(column: Column) -> bool:
    """Whether every row is an empty list, which fits a column of any lists."""
    if isinstance(column, Nested):
        return bool(column.offsets[0] == column.offsets[-1])
    return isinstance(column, Mixed) and all(item == [] for item in column)


def _sampled_field(source: TableSource, name: str) -> pa.Field | None:
    """From the latest date that has rows and can be read."""
    for date in reversed(dates_of(source)):
        try:
            piece = next((piece for piece in source.scan(date, [name], None) if len(piece)), None)
        except DataError:
            continue
        if piece is not None:
            return to_arrow(piece.select([name]).take(slice(_SAMPLE_ROWS))).field(name)
    return None


def _without_dictionaries(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_large_list(kind):
        return pa.large_list(_without_dictionaries(kind.value_type))
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def with_nullable_integers(schema: pa.Schema, names: Iterable[str]) -> pa.Schema:
    """Asks pandas to keep those columns as integers. Given a null, it would round them to floats."""
    columns = [
        {"name": name, "pandas_type": str(kind), "numpy_type": str(kind).title(), "metadata": None}
        for name in names
        if pa.types.is_signed_integer(kind := schema.field(name).type)
    ]
    wishes = {"index_columns": [], "column_indexes": [], "columns": columns}
    return schema.with_metadata({"pandas": json.dumps(wishes)}) if columns else schema


@dataclass(frozen=True)
class ArrowForm:
    """With `plain_symbols`, symbols are strings and not dictionary-encoded."""

    fields: dict[str, pa.Field]
    plain_symbols: bool = False

    @classmethod
    def of(cls, source: TableSource, plain_symbols: bool = False) -> ArrowForm:
        form = cls({}, plain_symbols)
        for column, field in zip(source.schema.columns, arrow_schema(source.schema), strict=True):
            sampled = _sampled_field(source, column.name) if column.qtype is QType.LIST else None
            form = form.with_field(sampled or field)
        return form

    def with_field(self, field: pa.Field) -> ArrowForm:
        field = field.with_type(_without_dictionaries(field.type)) if self.plain_symbols else field
        return replace(self, fields={**self.fields, field.name: field})

    def schema(self, names: Iterable[str]) -> pa.Schema:
        return pa.schema([self.fields[name] for name in names])

    def table(self, pieces: Iterable[Table], names: Sequence[str]) -> pa.Table:
        schema = self.schema(names)

        def batch(piece: Table) -> pa.RecordBatch:
            arrays = for_each_column(lambda name: self.array(name, piece[name]), names, len(piece))
            return pa.RecordBatch.from_arrays(arrays, schema=schema)

        return pa.Table.from_batches(list(map(batch, pieces)), schema)

    def array(self, name: str, column: Column) -> pa.Array:
        field = self.fields[name]
        wanted = field.metadata[TYPE_KEY]
        if wanted == ENCODED:
            return encoded_array(column)
        label, array = labelled_array(name, column)
        if wanted == b"chars" and label in (b"symbol", b"char"):
            # A column that has since become strings.
            is_text = _without_dictionaries(array.type) == pa.string()
            label, array = wanted, array.cast(pa.large_string() if is_text else pa.large_binary())
        if label == wanted:
            try:
                return array if array.type == field.type else array.cast(field.type)
            except pa.ArrowInvalid:
                raise Misfit(
                    f"column {name} holds text that is not UTF-8",
                    self.with_field(field.with_type(array.type)),
                ) from None
        if wanted.endswith(b"s") and _is_blank(column):
            return pa.repeat(
                pa.scalar([] if pa.types.is_large_list(field.type) else "", field.type), len(column)
            )
        raise Misfit(
            f"column {name} holds values of another kind than its first rows do",
            self.with_field(pa.field(name, pa.large_binary(), metadata={TYPE_KEY: ENCODED})),
        )
