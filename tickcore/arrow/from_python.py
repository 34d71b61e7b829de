"""Gathering what a Python program publishes into an Arrow table, with no value changed or left behind.

Left to itself, Arrow refuses most of NumPy's units of time, cuts pandas' scalars to microseconds, and drops
an index that has no name.
"""

from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any

import numpy as np
import pyarrow as pa

from tickcore.errors import DataError
from tickcore.q.qtypes import QType
from tickcore.q.schema import TableSchema
from tickcore.q.values import Array

_ARROW_UNITS = {"M": dict.fromkeys("YMWD", "D"), "m": dict.fromkeys("WD", "s")}
"""By NumPy's kind, what its long units become."""
_SHORT_UNITS = {"h": "s", "m": "s", "s": "s", "ms": "ms", "us": "us"} | dict.fromkeys(
    ("ns", "ps", "fs", "as"), "ns"
)
_TIME_INDEXES = ("datetime64", "datetime", "date", "period", "timedelta64", "timedelta", "time")


def table_from_python(data: Any, table: TableSchema) -> pa.Table:
    """From a DataFrame, Arrow data, a dict of columns, a list of rows, or one row."""
    if _is_pandas(data):
        return _table_of(_frame_columns(data, table), table)
    if isinstance(data, Mapping):
        return _table_of(_mapping_columns(data, table), table)
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _table_of(_row_columns([data] if data and _is_cell(data[0]) else data, table), table)
    return pa.table(data)


def _is_pandas(value: object) -> bool:
    return type(value).__module__.partition(".")[0] == "pandas"


def _is_cell(value: object) -> bool:
    return isinstance(value, str | bytes) or not isinstance(value, Iterable)


def _frame_columns(frame: Any, table: TableSchema) -> list[tuple[str, Any]]:
    """A named index is a column. So is an unnamed one of times, if the frame leaves a time out."""
    columns = [(str(name), column) for name, column in frame.items()]
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    for level in sorted(levels, key=lambda level: level.name is None):
        given = dict(columns)
        missing = [name for name, qtype in table.qtypes.items() if qtype.is_temporal and name not in given]
        if level.name is not None:
            columns += [] if str(level.name) in given else [(str(level.name), level)]
        elif missing and level.inferred_type in _TIME_INDEXES:
            if len(missing) > 1 and missing[0] != table.column_names[0]:
                raise DataError(
                    f"the index could be {' or '.join(missing)} of {table.name}. Name it, with rename_axis."
                )
            columns.append((missing[0], level))
    return columns


def _mapping_columns(data: Mapping[str, Any], table: TableSchema) -> list[tuple[str, Any]]:
    """As in a feed's update, it is one row unless a typed column has many values. Then a cell is repeated."""
    if not any(map(_is_cell, data.values())):
        return list(data.items())
    lengths = [
        len(values)
        for name, values in data.items()
        if table.qtypes.get(name, QType.LIST) is not QType.LIST
        and isinstance(values, Sized)
        and not _is_cell(values)
    ]
    if not lengths:
        return [(name, [cell]) for name, cell in data.items()]
    return [(name, [values] * lengths[0] if _is_cell(values) else values) for name, values in data.items()]


def _row_columns(rows: Sequence[Any], table: TableSchema) -> list[tuple[str, Any]]:
    if all(isinstance(row, Mapping) for row in rows):
        given = dict.fromkeys(name for row in rows for name in row)
        return [(name, [row.get(name) for row in rows]) for name in given]
    widths, names = {len(row) for row in rows}, table.column_names
    if widths not in ({len(names)}, {len(names) - 1}):
        raise DataError(f"each row of {table.name} must hold {', '.join(names)}, or all but the first.")
    return list(zip(names[-len(rows[0]) :], zip(*rows, strict=True), strict=True))


def _table_of(columns: list[tuple[str, Any]], table: TableSchema) -> pa.Table:
    arrays = []
    for name, values in columns:
        try:
            arrays.append(_array_of(values))
        except (DataError, pa.ArrowException, TypeError, ValueError, OverflowError) as error:
            raise DataError(f"table {table.name}, column {name}: {error}") from error
    return pa.table(arrays, [name for name, _ in columns])


def _array_of(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if is_pandas := _is_pandas(values):
        if str(values.dtype).startswith("period"):
            values = getattr(values, "array", values).to_timestamp()
        elif str(values.dtype) == "object":
            values = values.to_numpy()
    if isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.dtype == object):
        values = _with_exact_times(values)
    if isinstance(values, np.ndarray) and values.dtype.kind in _ARROW_UNITS:
        values = _in_arrow_unit(values)
    return pa.array(values, from_pandas=is_pandas)


def _with_exact_times(cells: Any) -> Any:
    """A NumPy array, if any of the cells is a time of NumPy's or of pandas'."""
    kinds = set(map(type, cells))
    if not any(kind in (np.datetime64, np.timedelta64) or hasattr(kind, "asm8") for kind in kinds):
        return cells
    times = list(map(_numpy_time, cells))
    dtypes = {time.dtype for time in times if time is not None}
    if not dtypes:
        return times
    if len({dtype.kind for dtype in dtypes}) > 1:
        raise DataError("it holds both instants and durations")
    joined = np.array(times, np.result_type(*dtypes))
    if len(dtypes) > 1 and any(
        time is not None and held.astype(time.dtype) != time for held, time in zip(joined, times, strict=True)
    ):
        raise DataError(f"a time is too far off for {joined.dtype}, which another needs")
    return joined


def _numpy_time(cell: Any) -> np.datetime64 | np.timedelta64 | None:
    if cell is None or type(cell).__name__ == "NAType" or cell != cell:
        return None
    time = getattr(cell, "asm8", cell)
    if not isinstance(time, np.generic):
        time = pa.array([time]).to_numpy(zero_copy_only=False)[0]
    if not isinstance(time, np.datetime64 | np.timedelta64):
        raise DataError(f"it holds {cell!r} among times")
    return time


def _in_arrow_unit(times: Array) -> Array:
    kind, (unit, _) = times.dtype.kind, np.datetime_data(times.dtype)
    if np.isnat(times).all():
        return np.full(times.shape, "NaT", f"{kind}8[s]")
    if not (arrow_unit := (_ARROW_UNITS[kind] | _SHORT_UNITS).get(unit)):
        raise DataError(f"NumPy's {times.dtype} has no fixed length. Convert it to days or a shorter unit")
    converted = times.astype(f"{kind}8[{arrow_unit}]", copy=False)
    is_exact = converted is times or np.array_equal(converted.astype(times.dtype), times, equal_nan=True)
    # Arrow keeps days in 32 bits, and does not check that they fit.
    if not is_exact or (arrow_unit == "D" and np.abs(converted.view(np.int64)).max() >= 2**31):
        raise DataError(f"a value of NumPy's {times.dtype} is too fine or too far off")
    return converted
