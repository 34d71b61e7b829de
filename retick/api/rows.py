"""A table's Arrow schema and chosen rows, with the virtual `date` column. `read` and `scan` both use them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from hdb.tools.arrow_schema import ArrowForm
from retick.api.arguments import TimeWindow
from tickcore.arrow.outgoing import arrow_schema
from tickcore.q.qtypes import QType
from tickcore.q.schema import ColumnSchema, TableSchema
from tickcore.q.values import Table, Vector
from tickquery.source import DATE, TableSource

_DATE_FIELD = arrow_schema(TableSchema("", (ColumnSchema(DATE, QType.DATE),))).field(0)


def form_of(source: TableSource, plain_symbols: bool = False) -> ArrowForm:
    form = ArrowForm.of(source, plain_symbols)
    if source.dates is None or DATE in form.fields:
        return form
    return ArrowForm({DATE: _DATE_FIELD} | form.fields, plain_symbols)


def pieces_of(
    source: TableSource,
    dates: Iterable[int | None],
    columns: Sequence[str],
    syms: set[bytes] | None,
    window: TimeWindow | None = None,
) -> Iterator[Table]:
    """The chosen rows, with the virtual `date` column if it is asked for."""
    stored = source.schema.column_names
    needed = [name for name in stored if name in columns or (window and name == window.column)]
    for date in dates:
        for piece in source.scan(date, needed or stored[:1], syms):
            piece = window.apply(piece, date) if window else piece
            if date is not None and DATE in columns and DATE not in stored:
                piece = Table(
                    {DATE: Vector(QType.DATE, np.full(len(piece), date, np.int32)), **piece.columns}
                )
            if len(piece):
                yield piece
