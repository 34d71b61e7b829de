"""Columns as text that `cells` reads back to the same values. A null stays null."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tickcore.q.columns import is_null
from tickcore.q.qtypes import QType
from tickcore.q.values import Array, Column, Nested, Symbols, Vector
from tickesp.text.buffers import Texts, replaced, texts_of
from tickesp.text.escapes import escape, format_value
from tickesp.text.temporal import format_temporal

TEXT_TYPES = (QType.SYMBOL, QType.CHAR, QType.LIST)
"""The types whose spelling may hold any byte."""


def format_column(column: Column, qtype: QType, guards_formulas: bool) -> Texts:
    """`qtype` is the schema's: an untyped column may happen to hold a vector."""
    if isinstance(column, Nested) and column.items.qtype is QType.CHAR:
        assert isinstance(column.items, Vector)
        return escape(_binary(column.offsets, column.items.data), guards_formulas)
    if qtype is QType.LIST or not isinstance(column, Vector | Symbols):
        return _format_general(column, guards_formulas)
    if isinstance(column, Symbols):
        texts = escape(pa.array(column.tolist(), pa.binary()), guards_formulas)
    elif column.qtype is QType.CHAR:
        texts = escape(_binary(np.arange(len(column) + 1), column.data), guards_formulas)
    else:
        texts = _format_fixed(column).cast(pa.binary())
    is_absent = is_null(column)
    return pc.if_else(pa.array(is_absent), None, texts) if is_absent.any() else texts


def _binary(offsets: Array, data: Array) -> Texts:
    return texts_of(offsets, np.ascontiguousarray(data)).cast(pa.binary())


def _format_fixed(column: Vector) -> Texts:
    qtype, values = column.qtype, column.data
    if qtype is QType.BOOLEAN:
        return pa.array(values).cast(pa.string())
    if qtype in (QType.BYTE, QType.GUID):
        digits = np.frombuffer(values.tobytes().hex().encode(), np.uint8)
        texts = _binary(np.arange(len(values) + 1) * 2 * qtype.width_bytes, digits)
        if qtype is QType.BYTE:
            return replaced(texts, "^(..)", r"0x\1")
        return replaced(texts, "^(.{8})(.{4})(.{4})(.{4})", r"\1-\2-\3-\4-")
    is_infinite = np.abs(values) == qtype.infinity
    finite = np.where(is_infinite | is_null(column), 0, values)
    texts = format_temporal(finite, qtype) if qtype.is_temporal else pa.array(finite).cast(pa.string())
    if not is_infinite.any():
        return texts
    word = "0w" if qtype is QType.FLOAT else "0W"
    return pc.if_else(pa.array(is_infinite), pc.if_else(pa.array(values < 0), f"-{word}", word), texts)


def _format_general(column: Column, guards_formulas: bool) -> Texts:
    strings = [
        item.data.tobytes() if isinstance(item, Vector) and item.qtype is QType.CHAR else None
        for item in column
    ]
    others = [
        format_value(item) if text is None else None for item, text in zip(column, strings, strict=True)
    ]
    return pc.coalesce(escape(pa.array(strings, pa.binary()), guards_formulas), pa.array(others, pa.binary()))
