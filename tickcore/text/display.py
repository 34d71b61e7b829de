"""Writes values as q would show them. Control characters are escaped, so data cannot drive a terminal."""

import math
import re
import uuid

import numpy as np

from tickcore.q.qtypes import DAY_MS, DAY_NS, EPOCH, UNIT_NS, QType
from tickcore.q.values import (
    NIL,
    Atom,
    Dictionary,
    Lambda,
    Nested,
    Symbols,
    Table,
    Value,
    Vector,
    from_name,
)

_CLOCK_WIDTHS = {QType.MINUTE: -13, QType.SECOND: -10, QType.TIME: -6}
"""How much of `hh:mm:ss.nnnnnnnnn` each type leaves out."""

_NEEDS_LETTER = (QType.BOOLEAN, QType.SHORT, QType.INT, QType.REAL, QType.MONTH)
_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}


def printable(text: str | bytes) -> str:
    """Text with q's escapes for control characters and for bytes that are not UTF-8."""

    def escape(match: re.Match[str]) -> str:
        return _ESCAPES.get(match[0]) or "".join(f"\\{byte:03o}" for byte in from_name(match[0]))

    decoded = text.decode("utf-8", "surrogateescape") if isinstance(text, bytes) else text
    return re.sub("[\x00-\x1f\x7f-\x9f\udc80-\udcff]", escape, decoded)


def _clock(nanoseconds: int) -> str:
    seconds, fraction = divmod(nanoseconds, 10**9)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:09}"


def _day(days: int) -> str:
    return ".".join(str(np.datetime64(EPOCH) + np.timedelta64(days, "D")).rsplit("-", 2))


def _temporal(qtype: QType, stored: int | float) -> str:
    if qtype is QType.MONTH:
        return f"{EPOCH.year + stored // 12:04}.{stored % 12 + 1:02}"
    if qtype is QType.DATE:
        return _day(int(stored))
    if qtype is QType.DATETIME:
        days, rest_ms = divmod(round(max(-1e9, min(stored, 1e9)) * DAY_MS), DAY_MS)
        return f"{_day(days)}T{_clock(rest_ms * 10**6)[:-6]}"
    nanoseconds = int(stored) * UNIT_NS[qtype]
    if qtype is QType.TIMESTAMP:
        return f"{_day(nanoseconds // DAY_NS)}D{_clock(nanoseconds % DAY_NS)}"
    sign, size = "-" if nanoseconds < 0 else "", abs(nanoseconds)
    if qtype is QType.TIMESPAN:
        return f"{sign}{size // DAY_NS}D{_clock(size % DAY_NS)}"
    return sign + _clock(size)[: _CLOCK_WIDTHS[qtype]]


def _bare(atom: Atom) -> str:
    """An atom with no type letter, quote or backtick. Floats keep every digit."""
    qtype, stored = atom.qtype, atom.value
    match qtype:
        case QType.SYMBOL:
            return printable(stored)
        case QType.CHAR:
            return printable(bytes([stored]))
        case QType.GUID:
            return str(uuid.UUID(bytes=stored))
        case QType.BOOLEAN:
            return str(int(stored))
        case QType.BYTE:
            return f"{stored:02x}"
    if stored == qtype.null or math.isnan(stored):
        return "0n" if qtype is QType.FLOAT else "0N"
    if abs(stored) == qtype.infinity:
        return ("-" if stored < 0 else "") + ("0w" if qtype.dtype.kind == "f" else "0W")
    if qtype.is_temporal:
        return _temporal(qtype, stored)
    return str(qtype.dtype.type(stored)).removesuffix(".0")


def cell(value: Value) -> str:
    """A value as a table shows it: an atom bare, a null blank."""
    if not isinstance(value, Atom):
        return literal(value)
    text = _bare(value)
    return "" if value.qtype is not QType.SYMBOL and text in ("0N", "0n") else text


def _flat(qtype: QType, atoms: list[Atom]) -> str:
    items = [_bare(atom) for atom in atoms]
    match qtype:
        case QType.CHAR:
            return '"' + printable(re.sub(rb'["\\]', rb"\\\g<0>", bytes(atom.value for atom in atoms))) + '"'
        case QType.SYMBOL:
            return "".join(f"`{item}" for item in items)
        case QType.BYTE:
            return "0x" + "".join(items)
        case QType.BOOLEAN:
            return "".join(items) + "b"
    text = " ".join(items)
    is_implied = qtype is QType.LONG or re.search("[.:n]|w|e|-.*-.*-", text) is not None
    is_implied &= not qtype.is_temporal or bool(re.search("[.:]", text))
    return text if is_implied and qtype not in _NEEDS_LETTER else text + qtype.letter


def literal(value: Value) -> str:
    """A value on one line, as q source."""
    match value:
        case Atom():
            return _flat(value.qtype, [value])
        case Vector() | Symbols() if not len(value):
            return '""' if value.qtype is QType.CHAR else f"`{value.qtype.label}$()"
        case Vector() | Symbols():
            return "," * (len(value) == 1) + _flat(value.qtype, list(value))
        case Nested() | list():
            return f",{literal(value[0])}" if len(value) == 1 else f"({';'.join(map(literal, value))})"
        case Table(columns):
            body = ";".join(f"{printable(name)}:{literal(column)}" for name, column in columns.items())
            return f"([]{body})"
        case Dictionary(keys, values):
            return f"({literal(keys)})!{literal(values)}"
        case Lambda(source):
            return printable(source)
    return "::" if value == NIL else "<function>"


def _grid(value: Value, max_rows: int) -> list[str]:
    """A table's heading, rule and rows, or a list's items, as lines of equal width."""
    if isinstance(value, Table):
        rows = value.take(slice(max_rows))
        texts = [[printable(name), *map(cell, column)] for name, column in rows.columns.items()]
        padded = [
            [text.ljust(width) for text in column] for column in texts for width in [max(map(len, column))]
        ]
        lines = [" ".join(row) for row in zip(*padded, strict=True)] or [""]
        return [lines[0], "-" * len(lines[0]), *lines[1:]]
    items = value if isinstance(value, Vector | Symbols | Nested | list) else [value]
    cells = [cell(items[row]) for row in range(min(len(items), max_rows))]
    width = max(map(len, cells), default=0)
    return [text.ljust(width) for text in cells]


def render(value: Value, max_rows: int = 20) -> str:
    """A value as the console shows it, ending in `..` if rows are left out."""
    rows = value.keys if isinstance(value, Dictionary) else value
    row_count = len(rows) if isinstance(rows, Table | Vector | Symbols | Nested | list) else 0
    match value:
        case Dictionary(keys, values):
            sides = _grid(keys, max_rows), _grid(values, max_rows)
            height = max(map(len, sides))
            left, right = (
                [" " * len(side[0] if side else "")] * (height - len(side)) + side for side in sides
            )
            lines = [f"{key}| {item}" for key, item in zip(left, right, strict=True)]
        case Table():
            lines = _grid(value, max_rows)
        case Nested() | list() if row_count:
            lines = [literal(value[row]) for row in range(min(row_count, max_rows))]
        case Vector() | Symbols():
            shown = max_rows * (100 if value.qtype is QType.CHAR else 10)
            return literal(value.take(slice(shown))) + ".." * (row_count > shown)
        case _:
            return literal(value)
    return "\n".join([line.rstrip() for line in lines] + [".."] * (row_count > max_rows))
