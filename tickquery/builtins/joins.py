"""Joins. Polars finds the matching rows, from integer keys; the columns are then gathered by row number."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tickcore.errors import QError
from tickcore.q.columns import concat
from tickcore.q.values import Array, Column, Dictionary, Table, Value, symbols
from tickquery.budget import BUDGET
from tickquery.builtins.grouping import in_polars
from tickquery.builtins.operands import as_names, pick
from tickquery.builtins.sort_keys import shared_keys
from tickquery.builtins.tables import is_table, keeping_keys, key_names, unkey, with_columns
from tickquery.errors import describe, unsupported, wrong_type

if TYPE_CHECKING:
    import polars as pl

_ROW = "row"
_MATCH = "match"


def _keys(verb: str, names: list[str], left: Table, right: Table) -> tuple[list[Array], list[Array]]:
    left, right = with_columns(symbols(names), left), with_columns(symbols(names), right)
    for name in names:
        if left[name].qtype is not right[name].qtype:
            types = f"{describe(left[name])} on the left and {describe(right[name])} on the right"
            raise QError(f"type: {verb} needs one type for {name}, which is {types}")
    pairs = [shared_keys([left[name], right[name]]) for name in names]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def _equal_rows(left: pl.DataFrame, right: pl.DataFrame) -> Array:
    """The first row on the right with each left row's keys, or -1."""
    right = right.with_row_index(_MATCH).unique(left.columns, keep="first")
    joined = left.join(right, on=left.columns, how="left", maintain_order="left")
    return joined[_MATCH].cast(int).fill_null(-1).to_numpy()


def _is_in_order(keys: list[Array]) -> bool:
    """Whether the last key never falls among rows whose other keys are equal."""
    import polars as pl

    *equal, times = keys
    if not (falls := times[1:] < times[:-1]).any():
        return True
    changes = np.zeros(len(falls), np.bool_)
    for key in equal:
        changes |= key[1:] != key[:-1]
    if (falls & ~changes).any():
        return False
    is_end = np.append(True, changes) | np.append(changes, True)  # Each run is in order, so its ends tell.

    def is_rising(ends: pl.DataFrame) -> Array:
        *names, time = ends.columns
        return ends.select((pl.col(time).cum_max().over(names) == pl.col(time)).all()).to_series().to_numpy()

    return bool(in_polars(is_rising, [key[is_end] for key in keys])[0])


def _latest_rows(is_in_order: bool, left: pl.DataFrame, right: pl.DataFrame) -> Array:
    """The row on the right with the greatest last key that is no greater, and equal others; or -1.

    Of rows that tie, it is the last. The right side is sorted only if some group of it is out of order.
    """
    right = right.with_row_index(_MATCH)
    *equal, time = left.columns
    if not is_in_order:
        right = right.sort(time, maintain_order=True)
    BUDGET.get().check()
    left = left.with_row_index(_ROW).sort(time)
    BUDGET.get().check()
    joined = left.join_asof(right, on=time, by=equal or None, check_sortedness=False)
    rows = np.empty(len(left), np.int64)
    rows[joined[_ROW].to_numpy()] = joined[_MATCH].cast(int).fill_null(-1).to_numpy()
    return rows


def _merged(left: Table, right: Table, rows: Array) -> Table:
    """A row with no match keeps its own values, and has nulls in the new columns."""
    is_found = rows >= 0

    def overlaid(name: str) -> Column:
        BUDGET.get().check()
        if name not in left.columns or is_found.all():
            return pick(right[name], rows)
        places = np.where(is_found, len(left) + np.cumsum(is_found) - 1, np.arange(len(left)))
        return concat([left[name], pick(right[name], rows[is_found])]).take(places)

    return Table(left.columns | {name: overlaid(name) for name in right.columns})


def as_of(verb: str, columns: Value, left: Value, right: Value) -> Value:
    """`aj`, or `aj0`, which gives the right side's time."""
    names, history = list(dict.fromkeys(as_names(verb, columns))), unkey(right, verb)
    if not names:
        raise QError(f"length: {verb} needs a column to join on")
    taken = history.select(
        name for name in history.columns if name not in names[: -1 if verb == "aj0" else None]
    )

    def join(table: Table) -> Table:
        left_keys, right_keys = _keys(verb, names, table, history)
        rows = in_polars(partial(_latest_rows, _is_in_order(right_keys)), left_keys, right_keys)
        del left_keys, right_keys
        return _merged(table, taken, rows)

    return keeping_keys(verb, left, join)


def on_keys(verb: str, left: Value, right: Value) -> Value:
    """`lj`, or `ij`, which drops the rows that have no match."""
    if not (isinstance(right, Dictionary) and is_table(right)):
        raise wrong_type(f"{verb}, which needs a keyed table on its right,", right)
    if right.is_sorted:
        raise unsupported(f"{verb} with a stepped table", "use aj")
    keys, values = unkey(right.keys), unkey(right.values)

    def join(table: Table) -> Table:
        rows = in_polars(_equal_rows, *_keys(verb, key_names(right), table, keys))
        if verb == "ij":
            table, rows = table.take(np.flatnonzero(rows >= 0)), rows[rows >= 0]
        return _merged(table, values, rows)

    return keeping_keys(verb, left, join)
