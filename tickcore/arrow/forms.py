"""The Arrow type of each q type."""

import pyarrow as pa

from tickcore.q.qtypes import QType

ARROW_TYPES = {
    QType.LIST: pa.large_string(),
    QType.BOOLEAN: pa.bool_(),
    QType.GUID: pa.uuid(),
    QType.BYTE: pa.uint8(),
    QType.SHORT: pa.int16(),
    QType.INT: pa.int32(),
    QType.LONG: pa.int64(),
    QType.REAL: pa.float32(),
    QType.FLOAT: pa.float64(),
    QType.CHAR: pa.string(),
    QType.SYMBOL: pa.dictionary(pa.int32(), pa.string()),
    QType.TIMESTAMP: pa.timestamp("ns"),
    QType.MONTH: pa.date32(),
    QType.DATE: pa.date32(),
    QType.DATETIME: pa.timestamp("ms"),
    QType.TIMESPAN: pa.duration("ns"),
    QType.MINUTE: pa.duration("s"),
    QType.SECOND: pa.duration("s"),
    QType.TIME: pa.duration("ms"),
}

TYPE_KEY = b"q:type"
"""Field metadata: a type's label, such as `float`, or `floats` for a column of float vectors."""

ENCODED = b"encoded"
"""In place of a type: a column of unlike values, each in kdb+'s own encoding."""


def arrow_infinity(qtype: QType) -> int:
    """A temporal `0W` in Arrow. Seconds leave room, as Polars turns them into milliseconds unchecked."""
    kind = ARROW_TYPES[qtype]
    largest: int = 2 ** (kind.bit_width - 1) - 1
    return largest // 1000 if kind == pa.duration("s") else largest
