"""Writes a sorted table's columns, wherever its rows come from and whichever store takes them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import repeat
from typing import Protocol

import numpy as np

from hdb.table_writer import TableWriter
from logrecovery.census import Census, saved_order
from logrecovery.domain import Domain
from logrecovery.progress import Advance
from logrecovery.runs import Chunk, Sinks
from tickcore.qtypes import QType
from tickcore.schema import SYM, ColumnSchema, TableSchema
from tickcore.values import Array, Symbols, Vector
from tickcore.wire import Items, decode_items


class SortedTable(Protocol):
    """A table's rows, ready to be read once in saved order: from runs, or from the intraday directory."""

    schema: TableSchema
    domain: Domain
    census: Census
    row_count: int

    def groups(self) -> tuple[Array, Array]: ...

    def copy_to(self, sinks: Sinks) -> None: ...


class Positions:
    """Where symbols are in a `sym` file."""

    def __init__(self, names: list[bytes], positions: Array) -> None:
        self._by_name = dict(zip(names, positions.tolist(), strict=True))
        self._by_code: dict[Domain, Array] = {}

    def of_names(self, names: list[bytes]) -> Array:
        """A name that no saved row uses has no position, and gives -1."""
        return np.fromiter(map(self._by_name.get, names, repeat(-1)), np.int64, len(names))

    def by_code(self, domain: Domain) -> Array:
        if domain not in self._by_code:
            self._by_code[domain] = self.of_names(list(domain.names))
        return self._by_code[domain]


def symbols_of(tables: Mapping[str, SortedTable]) -> list[bytes]:
    """The tables' symbols in the order in which kdb+ would add them to `sym`."""
    ordered = (tables[name] for name in sorted(tables))
    return list(dict.fromkeys(name for table in ordered for name in table.census.symbols(table.schema)))


def write_table(table: SortedTable, writer: TableWriter, positions: Positions, advance: Advance) -> None:
    """`advance` counts values, of which there are rows times columns."""
    columns = saved_order(table.schema)
    by_code = positions.by_code(table.domain)

    def write_sym() -> None:
        codes, counts = table.groups()
        writer.parted(SYM, by_code[codes], counts)
        advance(table.row_count)

    def sink_of(column: ColumnSchema, files: ExitStack) -> Callable[[Chunk], None]:
        qtype = table.census.saved_type(column)
        file = files.enter_context(writer.column(column.name, qtype))

        def sink(chunk: Chunk) -> None:
            if isinstance(chunk, Items):
                file.append(chunk if qtype is QType.LIST else _atoms(chunk, positions))
            else:
                file.append(by_code.take(chunk) if qtype is QType.SYMBOL else chunk)
            advance(len(chunk))

        return sink

    table.domain.order()  # Brought up to date here, because two threads are about to read it.
    with ExitStack() as files, ThreadPoolExecutor(1) as pool:
        parting = pool.submit(write_sym) if table.schema.has_syms else None
        table.copy_to({column.name: sink_of(column, files) for column in columns[1 if parting else 0 :]})
        if parting:
            parting.result()
    writer.finish([column.name for column in columns])


def _atoms(items: Items, positions: Positions) -> Array:
    column = decode_items(items)
    if isinstance(column, Symbols):
        return positions.of_names(list(column.names)).take(column.codes)
    assert isinstance(column, Vector)
    return column.data
