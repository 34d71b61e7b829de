"""Turns a subscription's events into ESP text and a recording, and commits a session's progress."""

import logging
import os
import stat
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from tickcore.client.subscriber import Subscriber
from tickcore.coerce.schema_changes import conform, for_reading
from tickcore.errors import PeerError
from tickcore.protocol import events
from tickcore.protocol.opcodes import INSERT
from tickcore.q.schema import OP_COLUMN, Schema, TableSchema, as_declared
from tickcore.q.values import Array, Table, Vector
from tickcore.system.fs import File
from tickesp.recording import Recorder
from tickesp.server import EspServer
from tickesp.text.buffers import Texts, joined
from tickesp.text.writing import Format

_log = logging.getLogger(__name__)

SHOW_CHECKPOINTS = -1


@dataclass(frozen=True)
class SubscribeOptions:
    request: events.Request
    format: Format
    is_verbose: bool = False
    commit_rows: int = 0
    """A session commits after this many rows or, if it is not positive, at each checkpoint."""
    row_limit: int | None = None
    stops_when_caught_up: bool = False


class Printer:
    def __init__(
        self, server: EspServer, options: SubscribeOptions, output: BinaryIO, recorder: Recorder | None
    ) -> None:
        self._server = server
        self._options = options
        self._output = output
        self._recorder = recorder
        self._subscriber = Subscriber(server.addresses, options.request, connect=server.connect)
        self._schema: Schema = {}
        self._streams: list[str] = []
        self._noted: set[TableSchema] = set()
        self._starts: events.Sequences = {}
        self._is_disconnected = False
        self._row_count = 0
        self._uncommitted: events.Sequences = {}
        self._uncommitted_rows = 0
        self._is_done = False

    def run(self, stop: threading.Event) -> None:
        try:
            for event in self._subscriber:
                self._handle(event)
                self._output.flush()
                if self._is_done or stop.is_set():
                    self._commit()
                    return
        finally:
            self._subscriber.close()

    def _handle(self, event: events.Event) -> None:
        match event:
            case events.Connected():
                self._connect(event)
            case events.Disconnected(_, reason):
                self._disconnect(reason)
            case events.BaseStart(table):
                self._mark(table, "s")
            case events.BaseRows(table, rows):
                rows = rows.take(slice(self._allowed(len(rows))))
                numbers = np.full(len(rows), self._starts.get(table, 0))
                self._write({0: (self._schema[table], rows, numbers)}, np.zeros(len(rows), np.int32))
            case events.BaseEnd(table, sequence):
                self._mark(table, "e")
                self._uncommitted[table] = sequence
                self._commit()
            case events.Batch():
                self._deliver(events.Interleaved({0: event}, np.zeros(len(event.rows), np.int32)))
            case events.Interleaved():
                self._deliver(event)
            case events.Checkpoint(sequences):
                self._checkpoint(sequences)
            case events.Wipeout(table):
                self._mark(table, "w")
            case events.Lost(table, start, end):
                self._mark(table, "l")
                _log.warning(
                    "%s: %s rows were skipped, because they came too fast.", table, f"{end - start:,}"
                )
            case events.Rewind(sequences):
                for table, sequence in sequences.items():
                    self._uncommitted.pop(table, None)
                    _log.warning(
                        "%s: the tickerplant lost every row after number %d, and goes on there.",
                        table,
                        sequence,
                    )
            case events.StreamExit():
                for table in self._streams:
                    self._mark(table, "X")
                self._is_done = len(self._server.addresses) == 1 and self._options.request.session is None
            case events.CaughtUp():
                self._is_done = self._options.stops_when_caught_up
            case events.Gap(_, reason) | events.Rejected(_, reason):
                _log.warning("Rows were missed: %s", reason)

    def _connect(self, event: events.Connected) -> None:
        if self._is_disconnected:
            _log.info("Connected to %s.", event.address)
        self._is_disconnected = False
        self._schema, self._starts = event.tp.schema, dict(event.position.sequences)
        self._streams = list(self._options.request.tables or self._schema)

    def _disconnect(self, reason: str) -> None:
        if not self._is_disconnected:
            _log.warning("Trying again until a tickerplant answers: %s", reason)
        self._is_disconnected = True

    def _deliver(self, arrived: events.Interleaved) -> None:
        """A row's number is its stream's count of rows, that row included."""
        batches, order, step = arrived.batches, arrived.order, self._options.commit_rows
        numbers = {
            key: (np.arange(batch.start, batch.end) if batch.sequences is None else batch.sequences) + 1
            for key, batch in batches.items()
        }
        shown = {key: self._as_shown(batch) for key, batch in batches.items()}
        written = dict.fromkeys(batches, 0)
        while len(order) and not self._is_done:
            count = self._allowed(min(step - self._uncommitted_rows, len(order)) if step > 0 else len(order))
            parts = {}
            for key, share in zip(*np.unique(order[:count], return_counts=True), strict=True):
                span, batch = slice(written[key], written[key] + share), batches[key]
                table, rows = shown[key]
                parts[key] = table, rows.take(span), numbers[key][span]
                written[key], self._uncommitted[batch.table] = span.stop, int(numbers[key][span.stop - 1])
            self._write(parts, order[:count])
            order = order[count:]
            self._uncommitted_rows += count
            if 0 < step <= self._uncommitted_rows:
                self._commit()
        for key, batch in batches.items():
            if written[key] == len(batch.rows):
                self._uncommitted[batch.table] = batch.end

    def _as_shown(self, batch: events.Batch) -> tuple[TableSchema, Table]:
        """Rows of an earlier schema have today's columns in their places, and then those since dropped."""
        if batch.schema is None:
            return self._schema[batch.table], batch.rows
        today = self._schema.get(batch.table, batch.schema)
        table = for_reading(today, as_declared(batch.schema, today))
        if table != today and table not in self._noted:
            self._noted.add(table)
            columns = ", ".join(f"{column.name} ({column.qtype.label})" for column in table.columns)
            _log.warning("%s: rows logged under an earlier schema have the columns %s.", table.name, columns)
        if OP_COLUMN not in batch.rows.columns:
            table = replace(table, key_count=0)
        logged = table.as_logged()
        return table, conform(batch.rows, logged, logged.column_names, batch.day)

    def _allowed(self, row_count: int) -> int:
        limit = self._options.row_limit
        return row_count if limit is None else min(row_count, limit - self._row_count)

    def _write(self, parts: dict[int, tuple[TableSchema, Table, Array]], order: Array) -> None:
        """Each table is formatted at once, then the lines are put in `order`, which has keys of `parts`."""
        self._row_count += len(order)
        self._is_done = self._row_count == self._options.row_limit
        if not len(order):
            return
        if self._recorder:
            recorded = dict.fromkeys(parts, 0)
            for key, run in groupby(order.tolist()):
                table, rows, _ = parts[key]
                start, recorded[key] = recorded[key], recorded[key] + len(list(run))
                self._recorder.write(table.name, rows.take(slice(start, recorded[key])))
        lines = pa.concat_arrays([self._lines(*parts[key]) for key in sorted(parts)])
        if len(parts) > 1:
            lines = lines.take(np.argsort(np.argsort(order, kind="stable")))
        self._output.write(joined(lines).tobytes())

    def _lines(self, table: TableSchema, rows: Table, numbers: Array) -> Texts:
        options = self._options
        ops = np.full(len(rows), INSERT, np.uint8)
        if table.key_count:
            letters = rows[OP_COLUMN]
            assert isinstance(letters, Vector)
            ops = letters.data
        is_numbered = options.is_verbose and options.request.session is not None
        return options.format.lines(table, rows, ops, numbers if is_numbered else None)

    def _mark(self, table: str, op: str) -> None:
        if self._options.is_verbose:
            self._output.write(self._options.format.marker(table, op))

    def _checkpoint(self, sequences: events.Sequences) -> None:
        if self._options.commit_rows == SHOW_CHECKPOINTS:
            for table, sequence in sequences.items():
                self._output.write(self._options.format.marker(table, "C", sequence))
        if self._options.commit_rows <= 0:
            self._commit()

    def _commit(self) -> None:
        """Only what has safely left this process. If the link is down, the next commit covers it."""
        self._uncommitted_rows = 0
        if self._options.request.session is None or not self._uncommitted:
            return
        self._output.flush()
        if stat.S_ISREG(os.fstat(self._output.fileno()).st_mode):
            File(Path("standard output"), self._output.fileno()).sync()
        if self._recorder:
            self._recorder.sync()
        with suppress(PeerError):
            self._subscriber.commit(self._uncommitted)
            self._uncommitted = {}
