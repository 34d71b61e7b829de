"""Gathers delivered rows into loads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tickcore.protocol.opcodes import DELETE, INSERT
from tickcore.q import wire
from tickcore.q.columns import concat_tables
from tickcore.q.schema import OP_COLUMN
from tickcore.q.values import Array, Column, Symbols, Table, Vector
from tickesp.iqloader.cells import LineFormatter
from tickesp.iqloader.layout import ArchiveLayout
from tickesp.iqloader.options import Options
from tickesp.iqloader.spool import ArchivedPosition, Load, Part, Spool, Verb

STREAM, STATE, HISTORY = "stream", "window state", "window history"
"""How a table is archived."""

_MAX_LOAD_BYTES = 256 << 20


@dataclass(frozen=True)
class _NetChanges:
    """A window's changes, reduced to at most one for each key. Those can be applied in any order."""

    inserts: Table
    updates: Table
    deletes: Table


def _ops_of(changes: Table) -> Array:
    ops = changes[OP_COLUMN]
    assert isinstance(ops, Vector)
    return ops.data


def _hashable(column: Column) -> Sequence[Any]:
    if isinstance(column, Vector):
        return list(column.data.tolist())
    return column.tolist() if isinstance(column, Symbols) else [wire.encode(item) for item in column]


def _net_changes(changes: Table, key_names: Sequence[str]) -> _NetChanges:
    """A key's first change tells whether it was there before, and its last whether it is there after."""
    keys = list(zip(*(_hashable(changes[name]) for name in key_names), strict=True))
    last_rows = {key: row for row, key in enumerate(keys)}
    first_rows = dict(zip(reversed(keys), range(len(keys) - 1, -1, -1), strict=True))
    last = np.fromiter(last_rows.values(), np.int64)
    first = np.fromiter(map(first_rows.get, last_rows), np.int64)
    was_there, is_there = _ops_of(changes)[first] != INSERT, _ops_of(changes)[last] != DELETE
    chosen = ~was_there & is_there, was_there & is_there, was_there & ~is_there
    return _NetChanges(*(changes.take(last[rows]) for rows in chosen))


class Collector:
    """`checkpoints` says, by stream, where the finished loads end."""

    def __init__(
        self,
        checkpoints: dict[str, ArchivedPosition],
        spool: Spool,
        formatter: LineFormatter,
        options: Options,
        block_rows: int,
        submit: Callable[[Load], None],
    ) -> None:
        self.checkpoints = checkpoints
        self.layouts: dict[str, ArchiveLayout] = {}
        self.modes: dict[str, str] = {}
        self.epoch = ""
        self._spool, self._formatter, self._options, self._submit = spool, formatter, options, submit
        self._block_rows = block_rows
        self._begin()

    def _begin(self) -> None:
        self._draft = self._spool.begin(self._options.delimiters)
        self._parts: dict[str, Part] = {}
        self._inserts: dict[str, list[Table]] = {}
        self._changes: dict[str, list[Table]] = {}
        self._row_count = self._buffered_count = self._change_count = self._statement_count = (
            self._size_bytes
        ) = 0

    def advance(self, stream: str, sequence: int) -> Part:
        """Have this load move the stream's checkpoint to `sequence`."""
        if stream not in self._parts:
            before = self.checkpoints.get(stream)
            after = ArchivedPosition(
                stream, self.modes[stream], sequence, self.epoch, before.version + 1 if before else 1
            )
            self._parts[stream] = Part(self.layouts[stream], before, after)
            self._draft.load.parts.append(self._parts[stream])
        part = self._parts[stream]
        part.after = replace(part.after, sequence=sequence)
        return part

    def use_layout(self, stream: str, layout: ArchiveLayout) -> None:
        """For the rows that follow. A load has one layout for each table, so a change ends it."""
        if layout != self.layouts[stream] and stream in self._parts:
            self.flush()
        self.layouts[stream] = layout

    def add_base(self, stream: str, rows: Table) -> None:
        """A window's state goes into one load, however large, so that the table never holds part of it."""
        self._write(stream, Verb.INSERT, rows)

    def add(self, stream: str, rows: Table, end: int) -> None:
        """A load ends only between calls, so it never splits one of the tickerplant's transactions."""
        self.advance(stream, end)
        self._row_count += len(rows)
        if self.modes[stream] == STATE:
            self._changes.setdefault(stream, []).append(rows)
            self._change_count += len(rows)
            self._statement_count += int(np.count_nonzero(_ops_of(rows) != INSERT))
        else:
            kept = (
                rows.take(np.flatnonzero(_ops_of(rows) != DELETE)) if self.modes[stream] == HISTORY else rows
            )
            self._inserts.setdefault(stream, []).append(kept)
            self._buffered_count += len(kept)
        if self._buffered_count + self._change_count >= self._options.buffer_rows:
            self._write_inserts()
        if (
            self._row_count >= self._block_rows
            or self._statement_count >= self._options.batch_rows
            or self._change_count >= self._options.buffer_rows
            or self._size_bytes >= _MAX_LOAD_BYTES
        ):
            self.flush()

    def _write(self, stream: str, verb: Verb, rows: Table) -> None:
        part = self._parts[stream]
        if len(rows) and (verb is not Verb.UPDATE or part.layout.others):
            fields = part.layout.keys if verb is Verb.DELETE else part.layout.fields
            lines, longest_bytes = self._formatter.lines(rows, fields)
            part.longest_line_bytes = max(part.longest_line_bytes, longest_bytes)
            self._draft.append(part, verb, lines, len(rows))
            self._size_bytes += len(lines)

    def _write_inserts(self) -> None:
        for stream, tables in self._inserts.items():
            self._write(stream, Verb.INSERT, concat_tables(tables))
        self._inserts, self._buffered_count = {}, 0

    def flush(self) -> None:
        if not self._parts:
            return
        self._write_inserts()
        for stream, tables in self._changes.items():
            net = _net_changes(concat_tables(tables), [field.source for field in self.layouts[stream].keys])
            for verb, rows in (
                (Verb.DELETE, net.deletes),
                (Verb.UPDATE, net.updates),
                (Verb.INSERT, net.inserts),
            ):
                self._write(stream, verb, rows)
        load = self._draft.finish()
        self.checkpoints |= {stream: part.after for stream, part in self._parts.items()}
        self._begin()
        self._submit(load)

    def discard(self) -> None:
        """Forget what came since the last flush."""
        self._draft.close()
        self._spool.remove(self._draft.load)
        self._begin()
