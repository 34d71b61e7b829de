"""A table source as a Polars lazy frame, which DuckDB can query too.

The parts of a filter that name only `date` and `sym` are tried on the list of dates and on each partition's
index, so any expression over those prunes what is read. The whole filter is then applied to the rows.
"""

from __future__ import annotations

import json
from collections.abc import Iterator

import polars as pl
from polars.io.plugins import register_io_source

from hdb.read.by_sym import dates_of
from hdb.read.sources import StoredSource
from hdb.tools.arrow_schema import ArrowForm, Misfit
from retick.api.rows import form_of, pieces_of
from tickcore.errors import DataError
from tickcore.q.qtypes import QType
from tickcore.q.schema import SYM
from tickcore.q.values import vector
from tickquery.source import DATE, TableSource


def _conjuncts(predicate: pl.Expr) -> list[pl.Expr]:
    """Expressions that must all hold."""
    try:
        tree = json.loads(predicate.meta.serialize(format="json"))
    except pl.exceptions.PolarsError:
        return [predicate]
    if isinstance(tree, dict) and tree.get("BinaryExpr", {}).get("op") in ("And", "LogicalAnd"):
        return [part for side in predicate.meta.pop() for part in _conjuncts(side)]
    return [predicate]


class _PolarsSource:
    def __init__(self, source: TableSource) -> None:
        self._source = source
        self._form: ArrowForm = form_of(source, plain_symbols=True)
        self.schema = pl.DataFrame(self._form.table([], list(self._form.fields))).schema

    def _dates(self, tests: list[pl.Expr]) -> list[int | None]:
        dates = list(dates_of(self._source))
        if not tests or self._source.dates is None or DATE in self._source.schema.column_names:
            return dates
        keys = pl.DataFrame({DATE: pl.Series(self._form.array(DATE, vector(QType.DATE, dates)))})
        return [dates[row] for row in keys.with_row_index().filter(tests)["index"]]

    def _syms(self, date: int | None, tests: list[pl.Expr]) -> set[bytes] | None:
        if not (tests and isinstance(self._source, StoredSource) and self._source.schema.has_syms):
            return None
        if (names := self._source.known_syms(date)) is None:
            return None
        # A name that is not UTF-8 stops only the queries that want its rows.
        keys = pl.DataFrame(
            {SYM: [name.decode(errors="replace") or None for name in names]}, {SYM: pl.String}
        )
        return {names[row] for row in keys.with_row_index().filter(tests)["index"]}

    def _frames(self, columns: list[str], tests: list[pl.Expr]) -> Iterator[pl.DataFrame]:
        by_date, by_sym = (
            [test for test in tests if set(test.meta.root_names()) == {key}] for key in (DATE, SYM)
        )
        try:
            for date in self._dates(by_date):
                for piece in pieces_of(self._source, [date], columns, self._syms(date, by_sym)):
                    yield pl.DataFrame(self._form.table([piece], columns))
        except Misfit as misfit:
            raise DataError(
                f"{self._source.schema.name}: {misfit}. Use read(), which allows for that."
            ) from None

    def __call__(
        self, columns: list[str] | None, predicate: pl.Expr | None, row_limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        """Polars counts `row_limit` before the filter, so with one nothing may be pruned."""
        columns = self.schema.names() if columns is None else columns
        tested = [] if predicate is None else predicate.meta.root_names()
        tests = _conjuncts(predicate) if predicate is not None and row_limit is None else []
        for frame in self._frames(list(dict.fromkeys(columns + tested)), tests):
            if row_limit is not None:
                frame = frame.head(row_limit)
                row_limit -= len(frame)
            yield (frame if predicate is None else frame.filter(predicate)).select(columns)
            if row_limit == 0:
                return


def lazy_frame(source: TableSource) -> pl.LazyFrame:
    scan = _PolarsSource(source)
    return register_io_source(scan, schema=scan.schema)
