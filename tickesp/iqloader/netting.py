"""A window's changes, reduced to at most one for each key. Those can be applied in any order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tickcore.protocol.opcodes import DELETE, INSERT
from tickcore.q import wire
from tickcore.q.schema import OP_COLUMN
from tickcore.q.values import Array, Column, Symbols, Table, Vector


@dataclass(frozen=True)
class NetChanges:
    inserts: Table
    updates: Table
    deletes: Table


def ops_of(changes: Table) -> Array:
    ops = changes[OP_COLUMN]
    assert isinstance(ops, Vector)
    return ops.data


def _hashable(column: Column) -> Sequence[Any]:
    if isinstance(column, Vector):
        return list(column.data.tolist())
    return column.tolist() if isinstance(column, Symbols) else [wire.encode(item) for item in column]


def net_changes(changes: Table, key_names: Sequence[str]) -> NetChanges:
    """A key's first change tells whether it was there before, and its last whether it is there after."""
    keys = list(zip(*(_hashable(changes[name]) for name in key_names), strict=True))
    last_rows = {key: row for row, key in enumerate(keys)}
    first_rows = dict(zip(reversed(keys), range(len(keys) - 1, -1, -1), strict=True))
    last = np.fromiter(last_rows.values(), np.int64)
    first = np.fromiter(map(first_rows.get, last_rows), np.int64)
    was_there, is_there = ops_of(changes)[first] != INSERT, ops_of(changes)[last] != DELETE
    chosen = ~was_there & is_there, was_there & is_there, was_there & ~is_there
    return NetChanges(*(changes.take(last[rows]) for rows in chosen))
