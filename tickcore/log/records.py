"""A log is a header, then encoded values with nothing between them, usually `(upd; table; data)`."""

from collections.abc import Iterator

from tickcore.q import _wire, wire
from tickcore.q.values import Table, symbol

HEADER = b"\xff\x01\0\0\0\0\0\0"
"""The start of a general list. Its count, the last four bytes, means nothing."""

MAX_RECORD_BYTES = 256 << 20
UPDATE_FUNCTIONS = ("upd", ".u.upd")


def split_records(data: bytes) -> Iterator[tuple[int, memoryview]]:
    """The offset and bytes of each of some whole records."""
    view, start = memoryview(data), 0
    while (end := _wire.value_end(view, start)) > start:
        yield start, view[start:end]
        start = end


def update_record(table_name: str, table: Table, named: bool = False) -> bytes:
    """One record of all the rows: a table if `named`, otherwise bare columns, as kdb+tick logs them."""
    return wire.encode([symbol("upd"), symbol(table_name), table if named else [*table.columns.values()]])
