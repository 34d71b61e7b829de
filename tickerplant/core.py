"""The tickerplant without its sockets or timers: it validates, logs, keeps windows and knows what is due."""

from __future__ import annotations

import datetime
import logging
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import Self

from tickcore.config.parameters import ALL_TABLES
from tickcore.errors import LimitError, RetickError, UsageError
from tickcore.log.records import MAX_RECORD_BYTES
from tickcore.log.sequences import UNNAMED, Lineage
from tickcore.protocol.events import Batch, DayEnd, Role, Roll, Sequences
from tickcore.protocol.opcodes import Publication, Resolution, resolve_stream
from tickcore.q.schema import Schema, TableSchema
from tickcore.q.values import Table
from tickcore.system.clock import SYSTEM_CLOCK, Clock
from tickcore.system.fs import DISK, FileSystem
from tickcore.text.schema_file import read_schema
from tickerplant.ingest._chunks import Chunk, TableLayout
from tickerplant.ingest.validation import STAMPED_TYPES, Encoder, Validator
from tickerplant.keyed.snapshot import read_snapshot, write_snapshot
from tickerplant.keyed.window import KeyedWindow
from tickerplant.logs.catch_up import CatchUp
from tickerplant.logs.log_set import DAILY, INTERVAL, LogSeries, LogSet
from tickerplant.logs.state_file import StateFile
from tickerplant.parameters import TickerplantParameters

logger = logging.getLogger(__name__)

_DAY = datetime.timedelta(days=1)
REDATING = "redating"
"""Names the file that is there while `retick redate` has work left."""


def open_state_file(parameters: TickerplantParameters, fs: FileSystem = DISK) -> StateFile:
    return StateFile(parameters.log_directory, parameters.log_name, fs)


def snapshot_path(state_file: StateFile, table: str) -> Path:
    return state_file.path_of(f"{table}.window")


class TickerplantCore:
    """One thread drives it. Another may call `log_set.sync`, or `cross` while nothing is appended."""

    def __init__(
        self, parameters: TickerplantParameters, fs: FileSystem = DISK, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self.parameters, self.clock, self.calendar = parameters, clock, parameters.calendar
        self.schema = _read_schema(parameters)
        self.interval_tables = _interval_tables(parameters, self.schema)
        lane_of = {name: INTERVAL if name in self.interval_tables else DAILY for name in self.schema}
        self.logged_schema = {name: table.as_logged() for name, table in self.schema.items()}
        self.layouts = [
            TableLayout(self.logged_schema[name], lane_of[name], table.key_count > 0)
            for name, table in self.schema.items()
        ]
        self.encoder = self.new_encoder()
        self.lanes = [
            {name: table for name, table in self.logged_schema.items() if lane_of[name] == lane}
            for lane in (DAILY, INTERVAL)
        ]
        with ExitStack() as opened:
            self.state_file = open_state_file(parameters, fs)
            opened.callback(self.state_file.close)
            self.log_set = self._open_log_set(self.lanes)
            opened.callback(self.log_set.close)
            self._resume()
            self.validator = Validator(
                self.schema,
                self.layouts,
                parameters.include_columns,
                self.state_file.columns,
                self.calendar,
                clock,
            )
            self._opened = opened.pop_all()

    def _open_log_set(self, lanes: list[Schema]) -> LogSet:
        series = LogSeries(self.parameters.log_directory.resolve(), self.parameters.log_name)
        if self.state_file.path_of(REDATING).exists():
            raise RetickError("`retick redate` was stopped before it had finished. Run it again.")
        if not self.state_file.days:
            if series.has_sidecars():
                raise RetickError(
                    f"{self.state_file.path_of('ledger')} is missing, so the logs beside it cannot be "
                    "continued. Restore it, or recover those logs and start with an empty logDirectory."
                )
            self.state_file.days[self._today()] = {}
        if not self.state_file.start_count:
            self._check_foreign_log(series.daily(max(self.state_file.days)))
            self.state_file.interval_tables = list(self.interval_tables)
            if self.role != "spare":
                self.state_file.lineage = Lineage().forked({}, self.role == "chained")
        self.state_file.start_count += 1
        self.state_file.save()
        return LogSet(series, self.state_file, lanes, self.clock)

    def _check_foreign_log(self, path: Path) -> None:
        """A daily log that kdb+ began can be continued, but only by a tickerplant that takes its place."""
        if path.exists() and (self.role != "primary" or self.interval_tables):
            raise UsageError(
                f"{path} is another tickerplant's log, and only a primary with no intradayTables can "
                "continue it. Give this one its own logDirectory or logName."
            )

    def _resume(self) -> None:
        """Load the windows, close what ended while nothing ran, and begin an epoch."""
        for name, table in self.schema.items():
            had = self.state_file.columns.get(name, [table.column_names])[0]
            if "date" in set(table.column_names) - set(had) and self.log_set.sequences[name]:
                raise UsageError(
                    f"{name} has been logged without a column named date. Adding one would hide the dates of "
                    "all those rows from queries. Give it another name."
                )
        is_day_over = isinstance(self.due(), DayEnd)
        if not is_day_over:
            if self.role != "spare":
                self.log_set.check_types()
            self.log_set.adopt_schema(self.lanes)
        self.windows = {
            name: self._load_window(name) for name, table in self.schema.items() if table.key_count
        }
        if boundary := self.due():
            self.cross(boundary)
        if self.role != "spare":
            self.state_file.begin_epoch(self.log_set.sequences)
        if self.role == "primary" and self.state_file.lineage.current == UNNAMED:
            self.adopt_lineage(self.state_file.lineage.forked(self.log_set.sequences))
        for name, table in self.schema.items():
            self.state_file.note_columns(name, table.column_names)
        self.state_file.save()

    def _load_window(self, table: str) -> KeyedWindow:
        path, max_rows = snapshot_path(self.state_file, table), self.parameters.max_window_rows
        if path.exists():
            window, sequence = read_snapshot(path, self.schema[table], max_rows)
        else:
            window, sequence = KeyedWindow(self.schema[table], max_rows), 0
        mark = self.log_set.mark()
        cursor = CatchUp(self.log_set.series, self.logged_schema, {table: sequence}, mark.day, mark.interval)
        for event in cursor.advance(mark):
            if isinstance(event, Batch):
                window.replay(event.rows)
        return window

    @property
    def role(self) -> Role:
        if self.parameters.primary and not self.state_file.is_promoted:
            return "spare"
        return "chained" if self.parameters.tickerplant else "primary"

    def new_encoder(self) -> Encoder:
        return Encoder(self.logged_schema, self.layouts, self.parameters.include_columns)

    def append(self, chunk: Chunk) -> Chunk:
        """Hand a chunk to the operating system. After an OSError, none of it is in the log."""
        if len(chunk.records) > MAX_RECORD_BYTES:
            raise LimitError(f"an update may take at most {MAX_RECORD_BYTES:,} bytes in the log. Split it.")
        self.log_set.append(chunk)
        return chunk

    def apply(self, table: str, publication: Publication) -> tuple[Resolution, list[Chunk]]:
        """Resolve opcodes and log the changes. After an error, neither the log nor the window has changed."""
        window = self.windows.get(table)
        if window is None:
            resolution = resolve_stream(publication)
            return resolution, self._append_rows(table, [resolution.changes])
        try:
            resolution = window.resolve(publication)
            bounds = (
                resolution.block_ends.tolist() if publication.is_transaction else [len(resolution.changes)]
            )
            parts = [resolution.changes.take(slice(start, end)) for start, end in pairwise([0, *bounds])]
            chunks = self._append_rows(table, parts)
            window.commit()
        finally:
            window.rollback()
        return resolution, chunks

    def _append_rows(self, table: str, parts: list[Table]) -> list[Chunk]:
        return [self.append(chunk) for chunk in self.encoder.from_tables(table, parts)]

    def _today(self) -> datetime.date:
        return self.calendar.day_at(self.clock.now_ns())

    def latest_likely_day(self) -> datetime.date:
        return self.state_file.latest_likely_day(self._today())

    def due_ns(self) -> float:
        """When `due` will next give a boundary. A spare's, and a chain's day ends, come from upstream."""
        return min(self._day_end_ns(), self._interval_end_ns())

    def _day_end_ns(self) -> float:
        return self.calendar.day_end_ns(self.log_set.day) if self.role == "primary" else float("inf")

    def _interval_end_ns(self) -> float:
        if self.role == "spare" or not self.log_set.can_roll:
            return float("inf")
        # If the clock has been put back, the interval ends by the clock as it is now.
        self.log_set.interval_opened_ns = min(self.log_set.interval_opened_ns, self.clock.now_ns())
        return self.calendar.interval_end_ns(self.log_set.interval_opened_ns)

    def due(self) -> Roll | DayEnd | None:
        now_ns = self.clock.now_ns()
        if now_ns >= self._day_end_ns():
            return self.day_end()
        return self.roll() if now_ns >= self._interval_end_ns() else None

    def roll(self, interval: int | None = None) -> Roll:
        """The boundary that would end the interval here."""
        if not self.log_set.can_roll:
            raise UsageError(
                "there is no interval to end: intradayTables is blank, or the day has had 10,000."
            )
        sequences = {table: self.log_set.sequences[table] for table in self.interval_tables}
        return Roll(self.log_set.day, interval or self.log_set.interval + 1, sequences)

    def day_end(self, next_day: datetime.date | None = None) -> DayEnd:
        """The boundary that would end the day here."""
        day = self.log_set.day
        return DayEnd(day, self.sequences(), next_day or max(day + _DAY, self._today()))

    def cross(self, boundary: Roll | DayEnd) -> None:
        """Seal logs and open the next. After an OSError, call it again before appending."""
        if isinstance(boundary, Roll):
            self.log_set.begin_interval(boundary.interval)
            return
        if self.log_set.day < boundary.next_day:
            self.log_set.sync()
            for table, window in self.windows.items():
                path = snapshot_path(self.state_file, table)
                write_snapshot(path, window, self.log_set.sequences[table], self.state_file.fs)
        self.log_set.begin_day(boundary.next_day)

    def adopt_lineage(self, lineage: Lineage) -> None:
        """Call it while nothing is appended, and save the ledger before anything is."""
        self.state_file.lineage = lineage
        self.log_set.note_lineage()

    def promote(self) -> None:
        """The old primary may have logged other rows under the numbers to come, so a history begins."""
        self.log_set.adopt_schema(self.lanes)
        epochs, lineage = self.state_file.epochs, self.state_file.lineage
        try:
            self.adopt_lineage(lineage.forked(self.log_set.sequences))
            self.state_file.begin_epoch(self.log_set.sequences)
            self.state_file.is_promoted = True
            self.state_file.save()
        except OSError:
            self.state_file.epochs, self.state_file.lineage, self.state_file.is_promoted = (
                epochs,
                lineage,
                False,
            )
            raise

    def sequences(self) -> Sequences:
        return {table: self.log_set.sequences[table] for table in self.schema}

    def close(self) -> None:
        self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _read_schema(parameters: TickerplantParameters) -> Schema:
    schema = read_schema(parameters.schema_file)
    for name, table in schema.items():
        if table.key_count and parameters.tickerplant:
            raise UsageError(
                f"{parameters.schema_file}: {name} has keys, and a chained tickerplant has no windows."
            )
        if not table.key_count and table.column_names[:2] != ["time", "sym"]:
            rule = f"Table {name} does not start with time, sym, as kdb+tick requires."
            logger.warning("%s", " ".join([rule, "It is logged all the same.", *_shortcomings(table)]))
    return schema


def _shortcomings(table: TableSchema) -> Iterator[str]:
    first = table.columns[0]
    if first.qtype not in STAMPED_TYPES:
        yield f"It is never stamped, as its first column, {first.name}, is not a time."
    if not table.has_syms:
        yield "With no symbol column named sym, it is never filtered, and stock r.q cannot save it."


def _interval_tables(parameters: TickerplantParameters, schema: Schema) -> tuple[str, ...]:
    if ALL_TABLES in parameters.intraday_tables:
        return tuple(schema)
    for name in parameters.intraday_tables:
        if name not in schema:
            raise UsageError(
                f"intradayTables names {name}, but {parameters.schema_file} has {', '.join(schema)}."
            )
    return tuple(name for name in schema if name in parameters.intraday_tables)
