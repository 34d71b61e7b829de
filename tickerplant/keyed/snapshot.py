"""A keyed window's state on disk, so that a start need not replay the logs of earlier days.

Layout: one line of JSON (format, version, schema, sequence number), the rows as one wire-encoded table
of inserts, then an 8-byte XXH3 checksum of all that comes before.
"""

import json
import logging
from pathlib import Path

import xxhash

from tickcore.coerce.schema_changes import conform, unfit_columns
from tickcore.errors import DataError
from tickcore.q import wire
from tickcore.q.schema import TableSchema
from tickcore.q.values import Table
from tickcore.system.fs import DISK, FileSystem
from tickcore.system.versioned_json import StoredFormat
from tickerplant.keyed.window import MAX_ROWS, KeyedWindow

logger = logging.getLogger(__name__)

_FORMAT = StoredFormat("window snapshot", 1)
_CHECKSUM_BYTES = 8


def write_snapshot(path: Path, window: KeyedWindow, sequence: int, fs: FileSystem = DISK) -> None:
    """`sequence` is the count of the window's logged rows that its state reflects."""
    header = _FORMAT.stamp({"schema": window.schema.to_json(), "sequence": sequence})
    content = json.dumps(header).encode() + b"\n" + wire.encode(window.base())
    fs.replace_file(path, content + xxhash.xxh3_64_digest(content))


def read_snapshot(path: Path, schema: TableSchema, max_rows: int = MAX_ROWS) -> tuple[KeyedWindow, int]:
    """The window under today's `schema`, and the sequence number from which to replay the logs."""
    data = path.read_bytes()
    content, checksum = data[:-_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:]
    if xxhash.xxh3_64_digest(content) != checksum:
        raise DataError(
            f"{path}, the state of the window {schema.name}, is damaged. Restore it from a backup."
        )
    line, _, payload = content.partition(b"\n")
    header = _FORMAT.check(json.loads(line), path)
    rows = wire.decode(payload)
    assert isinstance(rows, Table)
    window = KeyedWindow(schema, max_rows)
    window.replay(_conformed(path, rows, TableSchema.from_json(header["schema"]), schema))
    return window, header["sequence"]


def _conformed(path: Path, rows: Table, saved: TableSchema, schema: TableSchema) -> Table:
    """Other keys could merge rows, so they are refused, as is a type that would change a value."""

    def refusal(what: str) -> DataError:
        return DataError(
            f"{path} holds the window {schema.name} with {what}. "
            "Restore the old definition, or give the changed window a new name."
        )

    keys, logged = saved.column_names[: saved.key_count], schema.as_logged()
    if keys != schema.column_names[: schema.key_count]:
        raise refusal(f"the keys {', '.join(keys)}, unlike the schema")
    if unfit := unfit_columns(rows, saved, logged):
        column, qtype = unfit[0], logged.qtypes[unfit[0].name]
        raise refusal(f"a {column.qtype.label} column {column.name}, whose values do not fit {qtype.label}")
    if dropped := [name for name in saved.column_names if name not in logged.qtypes]:
        logger.warning(
            "The window %s has lost the columns %s, and their values.", schema.name, ", ".join(dropped)
        )
    return conform(rows, logged, logged.column_names, path)
