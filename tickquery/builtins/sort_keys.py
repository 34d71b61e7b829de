"""Turns columns of any type into integers that sort and match as their values do."""

from collections.abc import Sequence

import numpy as np

from tickcore.q.columns import concat
from tickcore.q.qtypes import QType
from tickcore.q.values import Array, Column, Nested, Symbols, Vector, symbols
from tickquery.builtins.operands import watched
from tickquery.errors import describe, unsupported


def as_texts(column: Column) -> Symbols | None:
    """Symbols, guids or strings as codes into their distinct values; None for any other column."""
    match column:
        case Symbols():
            return column.compact()
        case Vector(QType.GUID, data):
            distinct, codes = np.unique(data, return_inverse=True)
            return Symbols(codes, distinct.tolist())
        case Nested(offsets, Vector(QType.CHAR, data)):
            text, ends = data.tobytes(), offsets.tolist()
            return symbols(text[ends[row] : ends[row + 1]] for row in watched(range(len(column))))
    return None


def sort_key(column: Column) -> Array:
    """Nulls come first, and text is in the order of its bytes."""
    if (texts := as_texts(column)) is not None:
        rank = {name: position for position, name in enumerate(sorted(set(texts.names)))}
        ranks = np.array([rank[name] for name in texts.names], np.min_scalar_type(len(rank)))
        return ranks.take(texts.codes)
    if not isinstance(column, Vector):
        if len(column):
            raise unsupported(f"grouping, sorting or matching a column of type {describe(column)}")
        return np.zeros(0, np.int64)
    if column.data.dtype.kind != "f":
        return column.data.view(np.uint8) if column.qtype is QType.BOOLEAN else column.data
    floats = np.add(column.data, 0.0, dtype=np.float64)  # Adding zero makes -0.0 plain 0.0.
    bits = floats.view(np.int64)
    return np.where(
        np.isnan(floats), QType.LONG.null, np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits)
    )


def shared_keys(columns: Sequence[Column]) -> list[Array]:
    """Sort keys that can be compared across columns of one type."""
    if all(isinstance(column, Vector) and column.qtype is not QType.GUID for column in columns):
        return [sort_key(column) for column in columns]
    return np.split(sort_key(concat(columns)), np.cumsum([len(column) for column in columns[:-1]]))
