"""Tables for queries, held as the databases and the gateway hold them."""

from dataclasses import replace

import numpy as np

from tickcore.q import wire
from tickcore.q.qtypes import Attribute
from tickcore.q.schema import TableSchema
from tickcore.q.values import Symbols, Table
from tickquery.engine import evaluate, query
from tickquery.plan.fragment import SplitTable
from tickquery.plan.fragment_codec import fragment_message
from tickquery.source import MemoryTable, TableSource, select_syms


def q(text, **tables):
    return query(text, tables)


def in_memory(table, batch_rows=3):
    batches = [table.take(slice(start, start + batch_rows)) for start in range(0, len(table), batch_rows)]
    return MemoryTable(TableSchema.of("t", table), batches)


class Partitioned(TableSource):
    """A table with a `date` column, sorted by date and sym, as partitions with `p#`. Scans are recorded."""

    def __init__(self, table):
        self._table = table
        self.schema = TableSchema.of("t", table.select(name for name in table.columns if name != "date"))
        self.dates = np.unique(table["date"].data).tolist()
        self.scans = []

    def _rows(self, date):
        return self._table.take(np.flatnonzero(self._table["date"].data == date))

    def row_count(self, date):
        return len(self._rows(date))

    def scan(self, date, columns, syms):
        self.scans.append((date, list(columns), syms))
        rows = self._rows(date)
        parted = Symbols(rows["sym"].codes, rows["sym"].names, Attribute.PARTED)
        return select_syms([Table(rows.columns | {"sym": parted})], columns, syms)


class Split(SplitTable):
    """The same table in two halves, which are sent encoded steps. `row_count` is of the rows sent back."""

    def __init__(self, table):
        half = len(table) // 2
        self._halves = [Partitioned(table.take(rows)) for rows in (slice(half), slice(half, None))]
        self.schema = self._halves[0].schema
        self.row_count = 0

    @property
    def dates(self):
        return sorted({date for half in self._halves for date in half.dates})

    def for_dates(self, _):
        return self

    def run(self, step, _):
        message = wire.decode(wire.encode(fragment_message(replace(self.schema, name="t"), step, False)))
        answers = [wire.decode(wire.encode(evaluate(message, {"t": half}))) for half in self._halves]
        self.row_count += sum(map(len, answers))
        return answers
