"""From Arrow to q, refusing whatever would lose data."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import pyarrow as pa

from tickcore.arrow.forms import ARROW_TYPES, ENCODED, TYPE_KEY, arrow_infinity
from tickcore.errors import DataError
from tickcore.q import wire
from tickcore.q.columns import nulls
from tickcore.q.qtypes import DAY_MS, EPOCH_UNIX_DAYS, EPOCH_UNIX_MONTHS, EPOCH_UNIX_NS, QType
from tickcore.q.schema import TableSchema
from tickcore.q.values import (
    Array,
    Column,
    Mixed,
    Nested,
    Symbols,
    Table,
    Vector,
    offsets_of,
)


def from_arrow(source: pa.Table | pa.RecordBatch, schema: TableSchema | None = None) -> Table:
    """Columns that `schema` names take its types, without loss. Others take the nearest q type."""
    wanted = schema.qtypes if schema else {}
    columns: dict[str, Column] = {}
    for field, array in zip(source.schema, source.columns, strict=True):
        if field.name in columns:
            raise DataError(f"there are two columns named {field.name}")
        try:
            columns[field.name] = _field_from_arrow(field, array, wanted.get(field.name))
        except DataError as error:
            table = f"table {schema.name}, " if schema else ""
            raise DataError(f"{table}column {field.name}: {error}") from None
    return Table(columns)


def _field_from_arrow(field: pa.Field, array: pa.Array, wanted: QType | None) -> Column:
    label = (field.metadata or {}).get(TYPE_KEY, b"")
    if wanted not in (None, QType.LIST):
        return column_from_arrow(array, wanted)
    if label == ENCODED:
        return wire.decode_items(wire.Items(*_bytes_of(_whole(array))))
    remembered = QType.__members__.get(label.decode().removesuffix("s").upper())
    if _is_list(array.type):
        return _nested(_whole(array), remembered)
    return column_from_arrow(array, wanted if wanted is not None or label.endswith(b"s") else remembered)


def _whole(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    return array


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _family(kind: pa.DataType) -> str:
    """Values may convert only within a family: text is never read as a number, nor a number as a time."""
    name = str(kind.value_type if pa.types.is_dictionary(kind) else kind)
    families = {
        "guid": ("extension<arrow.uuid>", "fixed_size_binary[16]"),
        "text": ("string", "large_string", "binary", "large_binary"),
        "number": ("int", "uint", "halffloat", "float", "double", "decimal"),
        "instant": ("timestamp", "date"),
        "span": ("duration", "time32", "time64"),
    }
    return next((family for family, names in families.items() if name.startswith(names)), name)


def _nearest_type(kind: pa.DataType) -> QType:
    if pa.types.is_dictionary(kind):
        return QType.SYMBOL if _family(kind) == "text" else _nearest_type(kind.value_type)
    if pa.types.is_date(kind):
        return QType.DATE
    exact = [qtype for qtype in QType if QType.BOOLEAN <= qtype <= QType.FLOAT and ARROW_TYPES[qtype] == kind]
    number = QType.LONG if pa.types.is_integer(kind) else QType.FLOAT
    nearest = {"guid": QType.GUID, "number": number, "instant": QType.TIMESTAMP, "span": QType.TIMESPAN}
    return exact[0] if exact else nearest.get(_family(kind), QType.LIST)


def column_from_arrow(array: pa.Array | pa.ChunkedArray, qtype: QType | None = None) -> Column:
    """Without `qtype`, dictionary-encoded text becomes symbols and other text strings."""
    array = _whole(array)
    qtype = _nearest_type(array.type) if qtype is None else qtype
    if array.null_count == len(array) and not _is_list(array.type):
        return nulls(qtype, len(array))
    if qtype is QType.LIST and _is_list(array.type):
        return _nested(array, None)
    if qtype is QType.LIST and _nearest_type(array.type) not in (QType.LIST, QType.SYMBOL):
        return column_from_arrow(array)
    if _family(array.type) != _family(ARROW_TYPES[qtype]):
        raise DataError(f"expected {qtype.label}, got Arrow's {array.type}")
    if qtype is QType.SYMBOL:
        coded = array if pa.types.is_dictionary(array.type) else array.dictionary_encode()
        return _symbols(coded)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if qtype in (QType.LIST, QType.CHAR):
        return _strings(array) if qtype is QType.LIST else _chars(array)
    try:
        return Vector(qtype, _stored_values(_exactly(array, ARROW_TYPES[qtype]), qtype))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DataError(
            f"expected {qtype.label}, and Arrow's {array.type} would lose data: {error}"
        ) from None


def _symbols(coded: pa.DictionaryArray) -> Symbols:
    names = [name or b"" for name in coded.dictionary.cast(pa.large_binary()).to_pylist()]
    codes = coded.indices.cast(pa.int32())
    if codes.null_count:
        names += [] if b"" in names else [b""]
        codes = codes.fill_null(names.index(b""))
    return Symbols(_raw(codes, np.dtype(np.int32)), names)


def _raw(array: pa.Array, dtype: np.dtype[np.generic], count: int | None = None) -> Array:
    count = len(array) if count is None else count
    return np.frombuffer(array.buffers()[1], dtype, count, array.offset * dtype.itemsize)


def _bytes_of(array: pa.Array) -> tuple[Array, Array]:
    array = array.cast(pa.large_binary())
    array = array.fill_null(b"") if array.null_count else array
    offsets = _raw(array, np.dtype(np.int64), len(array) + 1)
    return offsets - offsets[0], np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def _strings(array: pa.Array) -> Nested:
    offsets, chars = _bytes_of(array)
    return Nested(offsets, Vector(QType.CHAR, chars))


def _chars(array: pa.Array) -> Vector:
    offsets, text = _bytes_of(array)
    lengths = np.diff(offsets)
    if lengths.max() > 1:
        raise DataError(f"expected char, got a string of {lengths.max()} bytes")
    chars = np.full(len(array), QType.CHAR.null, np.uint8)
    chars[lengths == 1] = text
    return Vector(QType.CHAR, chars)


def _nested(array: pa.Array, item_type: QType | None) -> Column:
    offsets = offsets_of(array.value_lengths().fill_null(0).to_numpy())
    items = column_from_arrow(array.flatten(), item_type or None)
    if isinstance(items, Vector | Symbols):
        return Nested(offsets, items)
    return Mixed(items.take(slice(start, end)) for start, end in pairwise(offsets))


def _exactly(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    if pa.types.is_time(array.type):
        array = array.cast(pa.time64("ns")).view(pa.duration("ns"))
    elif pa.types.is_timestamp(array.type):
        array = array.view(pa.timestamp(array.type.unit))  # An instant in any zone is stored as UTC.
    # Arrow's cast of a decimal multiplies, and often misses the nearest float. Its parser never does.
    is_parsed = pa.types.is_decimal(array.type) and pa.types.is_floating(kind)
    converted = (array.cast(pa.large_string()) if is_parsed else array).cast(kind)
    # Arrow's own check lets a float lose digits, and a timestamp its time of day.
    if kind in (pa.float32(), pa.date32()):
        before, after = (
            side.drop_null().to_numpy(zero_copy_only=False) for side in (array, converted.cast(array.type))
        )
        if not ((before == after) | (before != before)).all():
            raise pa.ArrowInvalid("a value would be rounded")
    return converted


def _stored_values(array: pa.Array, qtype: QType) -> Array:
    if qtype is QType.BOOLEAN:
        truths: Array = array.fill_null(False).to_numpy(zero_copy_only=False)
        return truths
    missing = array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
    if not qtype.is_temporal or qtype is QType.TIMESPAN:
        data = _raw(array, qtype.dtype)
    else:
        data = _stored_times(_raw(array, np.dtype(f"<i{array.type.byte_width}")), missing, qtype)
    return data if missing is None else np.where(missing, np.array(qtype.null, qtype.dtype), data)


def _stored_times(values: Array, missing: Array | None, qtype: QType) -> Array:
    infinite = np.abs(values) >= arrow_infinity(qtype)
    finite: Array = np.where(infinite if missing is None else infinite | missing, 0, values).astype(
        np.int64, copy=False
    )
    exact = True
    if qtype is QType.TIMESTAMP:
        exact = finite.min() > EPOCH_UNIX_NS - qtype.infinity
        finite -= EPOCH_UNIX_NS
    elif qtype is QType.DATE:
        finite -= EPOCH_UNIX_DAYS
    elif qtype is QType.DATETIME:
        finite = (finite - EPOCH_UNIX_DAYS * DAY_MS) / DAY_MS
    elif qtype is QType.MONTH:
        months = finite.view("M8[D]").astype("M8[M]")
        exact, finite = (months == finite.view("M8[D]")).all(), months.view(np.int64) - EPOCH_UNIX_MONTHS
    elif qtype is QType.MINUTE:
        exact, finite = not (finite % 60).any(), finite // 60
    if not exact or np.abs(finite).max() >= qtype.infinity:
        raise pa.ArrowInvalid("a value is too fine or too far off")
    stored: Array = finite.astype(qtype.dtype, copy=False)
    stored[infinite] = np.where(values[infinite] > 0, qtype.infinity, -qtype.infinity)
    return stored
