"""q columns as the values that a database is given."""

import datetime
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tickcore.q.columns import is_null
from tickcore.q.qtypes import DAY_MS, DAY_NS, EPOCH_UNIX_NS, UNIT_NS, QType, to_q_date
from tickcore.q.values import Array, Column, Nested, Symbols, Table, Vector, from_name, offsets_of, text_of
from tickcore.text.display import literal
from tickesp.iqloader._lines import Form, write_lines
from tickesp.iqloader.layout import Abilities, ColumnKind, Field
from tickesp.iqloader.lines import Delimiters

_NULL, _INFINITY = int(QType.LONG.null), int(QType.LONG.infinity)
_DAYS = to_q_date(datetime.date.min), to_q_date(datetime.date.max)
_DAY_US = DAY_NS // 1000
_RANGES = {
    Form.DATE: _DAYS,
    Form.MICROS: (_DAYS[0] * _DAY_US, (_DAYS[1] + 1) * _DAY_US - 1),
    Form.NANOS: (1 - _INFINITY, _INFINITY - EPOCH_UNIX_NS - DAY_NS),
}
_FORMS = {ColumnKind.DATE: Form.DATE, ColumnKind.MICROS: Form.MICROS, ColumnKind.NANOS: Form.NANOS}


class LoadCells(NamedTuple):
    form: Form
    values: Array
    offsets: Array | None = None
    texts: Array | None = None


class LineFormatter:
    """`altered` counts, by column, the values that the database cannot hold as they are."""

    def __init__(self, abilities: Abilities, delimiters: Delimiters, precision: int | None) -> None:
        self.altered: Counter[str] = Counter()
        self._abilities = abilities
        self._delimiters = delimiters
        self._precision = precision

    def lines(self, rows: Table, fields: Sequence[Field]) -> tuple[Array, int]:
        """The lines, and a length that none of them passes."""
        columns = [self._cells(rows[field.source], field) for field in fields]
        widths = [0 if cells.offsets is None else int(np.diff(cells.offsets).max()) for cells in columns]
        lines = write_lines([*columns], ord(self._delimiters.column), ord(self._delimiters.line))
        return lines, sum(2 * width + 32 for width in widths)

    def _cells(self, column: Column, field: Field) -> LoadCells:
        if field.kind in (ColumnKind.TEXT, ColumnKind.NAME):
            return self._texts(column, field)
        assert isinstance(column, Vector)
        if field.kind is ColumnKind.GUID:
            digits = np.frombuffer(column.data.tobytes().hex().encode(), np.uint8).reshape(-1, 32)
            texts = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1).ravel()
            return LoadCells(
                Form.TEXT, _chosen(np.arange(len(column)), column), 36 * np.arange(len(column) + 1), texts
            )
        if field.kind in (ColumnKind.REAL, ColumnKind.FLOAT):
            return LoadCells(Form.FLOAT, self._floats(column, field).view(np.int64))
        if field.kind in _FORMS:
            form, values = _FORMS[field.kind], self._instants(column, field)
        else:
            form, values = (
                Form.DURATION if field.kind is ColumnKind.DURATION else Form.INTEGER,
                _counts(column, field.kind),
            )
        return LoadCells(form, np.where(is_null(column), _NULL, values))

    def _floats(self, column: Vector, field: Field) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            values = column.data.astype(np.float64)
            if self._precision is not None and not field.is_key:
                values = np.where(np.abs(values) < 2.0**52, np.round(values, self._precision), values)
        if self._abilities.infinities:
            return values
        largest = np.finfo(np.float64).max
        return np.clip(values, -largest, largest)

    def _instants(self, column: Vector, field: Field) -> Array:
        """Infinity, or else the first or last value there is, stands for whatever is out of range."""
        data, (low, high) = column.data, _RANGES[_FORMS[field.kind]]
        if column.qtype is QType.DATETIME:
            values: Array = np.rint(np.clip(np.nan_to_num(data), -1e7, 1e7) * DAY_MS).astype(np.int64) * 1000
        elif column.qtype is QType.MONTH:
            values = (np.datetime64("2000-01") + data.astype(np.int64) - np.datetime64("2000-01-01")).view(
                np.int64
            )
        else:
            values = data // 1000 if field.kind is ColumnKind.MICROS else data.astype(np.int64)
        is_infinite = np.abs(data) == column.qtype.infinity
        is_beyond = ((values < low) | (values > high) | is_infinite) & ~is_null(column)
        if not is_beyond.any():
            return values
        self.altered[field.source] += int((is_beyond & ~is_infinite).sum())
        low, high = (-_INFINITY, _INFINITY) if self._abilities.infinities else (low, high)
        return np.where(is_beyond, np.where(data > 0, high, low), values)

    def _texts(self, column: Column, field: Field) -> LoadCells:
        codes = np.arange(len(column))
        match column:
            case Symbols() if field.kind is ColumnKind.NAME:
                column = column.compact() if len(column.names) > len(column) else column
                codes, (offsets, data) = _chosen(column.codes, column), _joined(column.names)
            case Vector(QType.CHAR, chars):
                codes = _chosen(codes, column) if field.kind is ColumnKind.NAME else codes
                offsets, data = np.arange(len(chars) + 1), chars.tobytes()
            case Nested(_, Vector(QType.CHAR, chars)):
                offsets, data = np.ascontiguousarray(column.offsets, np.int64), chars.tobytes()
            case _:
                is_text = [getattr(item, "qtype", None) is QType.CHAR for item in column]
                words = (
                    text_of(item) if plain else literal(item)
                    for item, plain in zip(column, is_text, strict=True)
                )
                offsets, data = _joined([from_name(word or "") for word in words])
        if b"\0" in data or not data.isascii():
            given = [
                data[start:end]
                for start, end in zip(offsets[:-1].tolist(), offsets[1:].tolist(), strict=True)
            ]
            clean = [text.decode(errors="backslashreplace").replace("\0", "\\x00").encode() for text in given]
            before, (offsets, data) = np.diff(offsets), _joined(clean)
            self.altered[field.source] += int((np.diff(offsets) != before)[codes[codes >= 0]].sum())
        return LoadCells(Form.TEXT, codes, offsets, np.frombuffer(data, np.uint8))


def _joined(texts: Sequence[bytes]) -> tuple[Array, bytes]:
    return offsets_of(np.fromiter(map(len, texts), np.int64, len(texts))), b"".join(texts)


def _chosen(codes: Array, column: Column) -> Array:
    return np.where(is_null(column), -1, codes.astype(np.int64))


def _counts(column: Vector, kind: ColumnKind) -> Array:
    values = column.data.astype(np.int64)
    if kind is ColumnKind.EXTRA_NS:
        return values % 1000
    if kind not in (ColumnKind.DURATION, ColumnKind.DURATION_NS):
        return values
    unit_ns = UNIT_NS[column.qtype]
    if kind is ColumnKind.DURATION:
        return values // 1000 if unit_ns == 1 else values * (unit_ns // 1000)
    longest = _INFINITY // unit_ns
    return np.clip(values, -longest, longest) * unit_ns
