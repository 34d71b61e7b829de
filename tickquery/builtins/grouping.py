"""Sorting and grouping rows, and running Polars expressions over the groups.

Groups are always runs of adjacent rows: group `g` is rows `offsets[g]` up to `offsets[g + 1]`.
Polars is imported at first use, because a query that only picks rows is quicker than the import.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tickcore.q.qtypes import Attribute
from tickcore.q.values import Array, Column, Symbols, Vector
from tickquery.budget import BUDGET
from tickquery.builtins import _kernels
from tickquery.builtins.operands import native
from tickquery.builtins.sort_keys import sort_key

if TYPE_CHECKING:
    import polars as pl

_SHORTEST_USEFUL_RUN = 4
_SCRATCH_ROW_BYTES = 24
_FEW_ROWS = 1000
"""So many are sorted sooner than Polars can be called."""


@dataclass(frozen=True)
class Groups:
    """`order` lists the rows group by group. It is None if they already lie that way."""

    order: Array | None
    offsets: Array

    @property
    def first_rows(self) -> Array:
        return self.offsets[:-1] if self.order is None else self.order[self.offsets[:-1]]

    def arranged(self, column: Column) -> Column:
        return column if self.order is None else column.take(self.order)


def one_group(row_count: int) -> Array:
    return np.array([0, row_count], np.int64)


def group_numbers(offsets: Array) -> Array:
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.uint32), np.diff(offsets))


def positions(offsets: Array) -> Array:
    """Each row's number within its group."""
    result: Array = np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))
    return result


def in_polars(work: Callable[..., Array], *tables: Sequence[Array]) -> Array:
    """Calls `work` with a frame for each table, whose columns are named "0", "1" and so on.

    Columns go to Polars only through here. It has its own allocator and threads, so the query is charged
    for the scratch space that a sort or join of so many rows takes.
    """
    import polars as pl

    frames = [
        pl.DataFrame({str(at): np.ascontiguousarray(array) for at, array in enumerate(arrays)})
        for arrays in tables
    ]
    scratch_bytes = sum(
        _SCRATCH_ROW_BYTES * len(arrays[0]) + sum(array.nbytes for array in arrays) for arrays in tables
    )
    return BUDGET.get().outside(lambda: work(*frames), scratch_bytes)


def over(offsets: Array, data: Array, plan: Callable[[pl.Expr], pl.Expr]) -> Array:
    """An expression that keeps the length of its input, applied to each group apart."""
    import polars as pl

    if not len(data):
        return data
    if len(offsets) == 2:
        return in_polars(lambda rows: rows.select(plan(pl.col("0"))).to_series().to_numpy(), [data])
    return in_polars(
        lambda rows: rows.set_sorted("1").select(plan(pl.col("0")).over("1")).to_series().to_numpy(),
        [data, group_numbers(offsets)],
    )


def is_sorted(keys: Sequence[Array]) -> bool:
    tied: Array = np.ones(max(len(keys[0]) - 1, 0), np.bool_)
    for key in keys:
        if (tied & (key[1:] < key[:-1])).any():
            return False
        tied &= key[1:] == key[:-1]
    return True


def _packed(keys: Sequence[Array]) -> Sequence[Array]:
    """The keys as one, as narrow as can be, if their ranges fit in 64 bits."""
    lows = [int(key.min()) for key in keys]
    spans = [int(key.max()) - low + 1 for key, low in zip(keys, lows, strict=True)]
    if math.prod(spans) >= 1 << 63:
        return keys
    packed = np.zeros(len(keys[0]), np.min_scalar_type(math.prod(spans)))
    for key, low, span in zip(keys, lows, spans, strict=True):
        if span > 1:
            packed *= span
            packed += np.subtract(key, low, dtype=np.int64).astype(packed.dtype)
    return [packed]


def grade(keys: Sequence[Array], descending: bool = False) -> Array | None:
    """The rows in order of their keys, with ties left as they were; None if that is their order now."""
    keys = [~key for key in keys] if descending else keys
    if is_sorted(keys):
        return None
    if len(keys[0]) <= _FEW_ROWS:
        return np.lexsort(keys[::-1])
    keys = _packed(keys)
    BUDGET.get().check()
    if len(keys) == 1 and keys[0].itemsize <= 2:
        return np.argsort(keys[0], kind="stable")  # A counting sort.
    import polars as pl

    def order_of(rows: pl.DataFrame) -> Array:
        order = rows.select(pl.arg_sort_by(rows.columns, maintain_order=True))
        return order.to_series().to_numpy().astype(np.int64)

    return in_polars(order_of, keys)


def _run_offsets(keys: Sequence[Array], row_count: int, known_starts: Sequence[Array] = ()) -> Array:
    is_start = np.zeros(row_count + 1, np.bool_)
    for key in keys:
        is_start[1:row_count] |= key[1:] != key[:-1]
    for starts in known_starts:
        is_start[starts] = True
    is_start[[0, row_count]] = True
    return np.flatnonzero(is_start)


def group(columns: Sequence[Column]) -> Groups:
    """One group for each distinct key, in ascending order, each with its rows in their own order."""
    keys = [sort_key(column) for column in columns]
    order = grade(keys)
    return Groups(order, _run_offsets(keys if order is None else [key[order] for key in keys], len(keys[0])))


def group_roughly(columns: Sequence[Column]) -> Groups:
    """Groups to be merged later, so a key may have several. Rows that lie in runs are not moved."""
    row_count = len(columns[0])
    keys, starts = [], []
    for column in columns:
        if isinstance(column, Symbols) and column.attribute is Attribute.PARTED and row_count:
            starts.append(_kernels.run_starts(native(column.codes, np.int64)))
        elif isinstance(column, Symbols):
            keys.append(column.codes)
        elif not isinstance(column, Vector):
            return group(columns)
        elif column.data.strides != (0,):
            keys.append(column.data)
    if row_count and not keys and len(starts) < 2:
        return Groups(None, np.append(starts[0] if starts else 0, row_count))
    offsets = _run_offsets(keys, row_count, starts)
    return Groups(None, offsets) if len(offsets) * _SHORTEST_USEFUL_RUN <= row_count else group(columns)


def distinct_rows(columns: Sequence[Column]) -> Array:
    """The first row of each distinct key, in row order."""
    candidates = np.sort(group_roughly(columns).first_rows)
    return np.sort(candidates[group([column.take(candidates) for column in columns]).first_rows])
