"""Column types into which a database rounds or misreads a value, often without a word.

A table has one when the stream's column has changed its type, or when the table was made by hand. The loader
goes on with it for as long as the values fit. A precision that someone declared, as in DECIMAL(10,2) or
TIMESTAMP(3), is taken as a wish to round.
"""

import re
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tickesp.iqloader.layout import ColumnKind

Fits: TypeAlias = Callable[[str], bool]
"""Whether a column keeps a value, which is written as in an intermediate file."""

_WHOLE = {ColumnKind.SHORT, ColumnKind.INT, ColumnKind.LONG}
_FLOATS = {ColumnKind.REAL, ColumnKind.FLOAT}
_INSTANTS = {ColumnKind.MICROS, ColumnKind.NANOS}
_TEXTS = {ColumnKind.NAME, ColumnKind.TEXT}
_DATED = {ColumnKind.DATE, *_INSTANTS}
_INTEGER = r"u?(tiny|small|big|huge)?int(eger|\d)?"
_NUMBER = rf"{_INTEGER}|real|double|float[48]?|bool(ean)?"


def _fits_a_real(cell: str) -> bool:
    """101.23 does: a real is not exactly that, but reads back as it."""
    with np.errstate(over="ignore"):
        real = np.float32(cell)
    return float(cell) in (float(real), float(str(real)))


_RULES: list[tuple[str, set[ColumnKind], Fits]] = [
    (r"bool(ean)?", _WHOLE | _FLOATS, lambda cell: float(cell) in (0, 1)),
    (_INTEGER, _FLOATS, lambda cell: float(cell).is_integer()),
    (r"real|float4?", {ColumnKind.INT, ColumnKind.LONG, ColumnKind.FLOAT}, _fits_a_real),
    (r"double|float8", {ColumnKind.LONG}, lambda cell: float(cell) == int(cell)),
    (r"date", _INSTANTS, lambda cell: not cell[len("2024-01-02 ") :].strip("0:.")),
    (r"timestamp(_s|(tz)?\(0\))", _INSTANTS, lambda cell: not cell.partition(".")[2].strip("0")),
    (rf"{_INTEGER}|double|float8", _TEXTS, lambda cell: bool(re.fullmatch(r"0|-?[1-9]\d{0,14}", cell))),
    (_NUMBER, {*_TEXTS, *_DATED, ColumnKind.DURATION, ColumnKind.GUID}, lambda _: False),
    (r"date|timestamp.*|uuid", {*_WHOLE, *_FLOATS, ColumnKind.BOOLEAN, ColumnKind.DURATION}, lambda _: False),
    (r"interval", {*_WHOLE, *_FLOATS, *_DATED, ColumnKind.BOOLEAN}, lambda _: False),
]


def rounding_check(kind: ColumnKind, type_name: str) -> Fits | None:
    """None if no value needs a look."""
    for pattern, kinds, fits in _RULES:
        if kind in kinds and re.fullmatch(pattern, type_name, re.IGNORECASE):
            return fits
    return None
