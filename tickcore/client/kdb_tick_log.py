"""Reading the rows that were missed from a kdb+ tickerplant's own log."""

from __future__ import annotations

import datetime
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tickcore.errors import DataError
from tickcore.log.findings import FindingKind
from tickcore.log.read.reader import LogReader
from tickcore.log.records import HEADER
from tickcore.protocol.events import Rejected, Sequences
from tickcore.q.qtypes import date_name
from tickcore.q.schema import Schema
from tickcore.q.values import Array, Table

_BLOCK_ROWS = 65_536
_REJECTED = (FindingKind.REJECTED, FindingKind.UNKNOWN_TABLE)
_HARMLESS = (FindingKind.PADDED, FindingKind.OPEN, *_REJECTED)


@dataclass(frozen=True)
class KdbTickLog:
    """`record_count` is `.u.i`: later records also arrive live. None stands for the whole file."""

    path: Path
    day: datetime.date
    record_count: int | None

    def of_day(self, day: datetime.date) -> KdbTickLog:
        """kdb+tick ends a log's name with its date."""
        name = self.path.name.removesuffix(date_name(self.day)) + date_name(day)
        return KdbTickLog(self.path.parent / name, day, None)

    def has_rows(self) -> bool:
        try:
            return self.path.stat().st_size > len(HEADER)
        except OSError:
            return False


def order_of_kept(order: Array, key: int, kept: Array | slice) -> Array:
    """An order of rows, once only those at `kept` are left of the table that has `key`."""
    is_kept = order != key
    if not is_kept.all():
        is_kept[np.flatnonzero(~is_kept)[kept]] = True
    return order[np.flatnonzero(is_kept)]


def replay(
    log: KdbTickLog, schema: Schema, unwanted: Collection[str], received: Sequences, ordered: bool
) -> Iterator[tuple[dict[str, Table], Array] | Rejected]:
    """Each table's rows past the count `received` and, if `ordered`, their order as `Block.order` gives it.

    Raises DataError or OSError if some cannot be had.
    """
    counts = dict.fromkeys(schema, 0)
    if log.record_count != 0:
        reader = LogReader(schema, tables=list(schema) if unwanted else None, block_rows=_BLOCK_ROWS)
        for block in reader.blocks(log.path, max_records=log.record_count, ordered=ordered):
            tables, order = {}, block.order()
            for position, table in enumerate(schema):
                if table in block.columns:
                    rows = block.table(table)
                    kept = slice(max(received[table] - counts[table], 0), None)
                    counts[table] += len(rows)
                    order = order_of_kept(order, position, kept)
                    if kept.start < len(rows):
                        tables[table] = rows.take(kept)
            yield tables, order
        yield from (Rejected(b"", str(finding)) for finding in reader.findings if finding.kind in _REJECTED)
        for finding in reader.findings:
            if finding.kind not in _HARMLESS:
                raise DataError(str(finding))
        if log.record_count and (found_count := reader.logs[-1].record_count) < log.record_count:
            raise DataError(f"{log.path} holds {found_count} records, and should hold {log.record_count}.")
    for table, count in counts.items():
        if count < received[table]:
            raise DataError(f"{log.path} holds {count} rows of {table}, and {received[table]} were received.")
