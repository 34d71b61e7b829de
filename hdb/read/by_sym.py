"""Any table source's rows by sym, in bounded memory."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from tickcore.q.columns import concat_tables
from tickcore.q.schema import SYM
from tickcore.q.values import Symbols, Table
from tickquery.builtins.sort_keys import sort_key
from tickquery.source import TableSource

_SORTED_ROWS = 1 << 21


def dates_of(source: TableSource) -> Sequence[int | None]:
    """What to pass to `scan`, in turn, for all the rows."""
    return [None] if source.dates is None else source.dates


def syms_of(piece: Table) -> Symbols:
    column = piece[SYM]
    assert isinstance(column, Symbols)
    return column.compact()


def sym_counts(source: TableSource, date: int | None) -> Counter[bytes]:
    counts: Counter[bytes] = Counter()
    for column in map(syms_of, source.scan(date, [SYM], None)):
        for name, count in zip(column.names, np.bincount(column.codes).tolist(), strict=True):
            counts[name] += count
    return counts


def _is_sorted(source: TableSource, date: int | None) -> bool:
    last = b""
    for column in map(syms_of, source.scan(date, [SYM], None)):
        if len(column):
            ranks = sort_key(column)
            if column[0].value < last or (ranks[1:] < ranks[:-1]).any():
                return False
            last = column[-1].value
    return True


def in_sym_order(source: TableSource, date: int | None) -> Iterator[Table]:
    """All columns, sorted stably by sym. Rows that are not stored so are read once for each 2 million."""
    columns = source.schema.column_names
    if not source.schema.has_syms or _is_sorted(source, date):
        yield from source.scan(date, columns, None)
        return
    groups: list[set[bytes]] = []
    room = 0
    for name, count in sorted(sym_counts(source, date).items()):
        if count > room:
            groups.append(set())
            room = _SORTED_ROWS
        groups[-1].add(name)
        room -= count
    for group in groups:
        pieces = source.scan(date, columns, group)
        if len(group) == 1:
            yield from pieces
        else:
            rows = concat_tables(list(pieces))
            yield rows.take(np.argsort(sort_key(syms_of(rows)), kind="stable"))
