"""The tickerplant without its sockets or timers: the only code that changes its logs, windows and state."""

import datetime
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Final, Self

from tickcore.errors import LimitError, RetickError, UsageError
from tickcore.log.records import MAX_RECORD_BYTES
from tickcore.log.sequences import UNNAMED, Lineage
from tickcore.protocol.events import Batch, DayEnd, Role, Roll, Sequences
from tickcore.protocol.messages import Seed
from tickcore.protocol.opcodes import Publication, Resolution, order_of_changes, resolve_stream
from tickcore.q.values import Array, Table
from tickcore.system.clock import SYSTEM_CLOCK, Clock
from tickcore.system.fs import DISK, FileSystem
from tickerplant.ingest._chunks import Chunk, TableLayout
from tickerplant.ingest.validation import Encoder, Validator
from tickerplant.keyed.snapshot import read_snapshot, write_snapshot
from tickerplant.keyed.window import KeyedWindow, WindowChanges
from tickerplant.logs.catch_up import CatchUp
from tickerplant.logs.log_set import LogKind, LogPosition, LogSchemas, LogSeries, LogSet
from tickerplant.logs.state_file import Epoch, SavedState, StateFile, TablesByDay
from tickerplant.parameters import TickerplantParameters
from tickerplant.schema import interval_tables_of, load_schema

_DAY = datetime.timedelta(days=1)
REDATING = "redating"
"""Names the file that is there while `retick redate` has work left."""


def open_state_file(parameters: TickerplantParameters, fs: FileSystem = DISK) -> StateFile:
    return StateFile(parameters.log_directory, parameters.log_name, fs)


def seed_if_new(parameters: TickerplantParameters, fs: FileSystem, fetch_seed: Callable[[], Seed]) -> None:
    """Before its first start, a tickerplant that follows another takes its first day from that one."""
    with closing(open_state_file(parameters, fs)) as state_file:
        if not state_file.days:
            state_file.seed(fetch_seed())


@dataclass(slots=True)
class Update:
    """Rows on their way to the logs, and then to subscribers. Nothing has been changed by making it."""

    to_log: list[Chunk]
    """At most one chunk for each log."""
    to_publish: list[Chunk]
    """The same rows, in the order in which they came."""
    window_changes: Mapping[str, WindowChanges]

    @classmethod
    def of(cls, chunks: list[Chunk], window_changes: Mapping[str, WindowChanges]) -> Self:
        """`chunks` come from an encoder, which gives one or none."""
        return cls(chunks[0].by_log() if chunks else [], chunks, window_changes)


class TickerplantCore:
    """The thread that makes it is its owner. Each group of methods says who may call it, and asserts that.

    What it gives out is a copy, or is never changed, so it may be passed to any thread.
    """

    def __init__(
        self, parameters: TickerplantParameters, fs: FileSystem = DISK, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self.parameters: Final = parameters
        self.fs: Final = fs
        self.clock: Final = clock
        self.schema: Final = load_schema(parameters)
        self.logged_schema: Final = {name: table.as_logged() for name, table in self.schema.items()}
        self.interval_tables: Final = interval_tables_of(parameters, self.schema)
        self.log_schemas: Final[LogSchemas] = {
            kind: {name: table for name, table in self.logged_schema.items() if self.log_kind(name) is kind}
            for kind in LogKind
        }
        self._calendar = parameters.calendar
        self._layouts = [
            TableLayout(self.logged_schema[name], self.log_kind(name), table.key_count > 0)
            for name, table in self.schema.items()
        ]
        self._encoder = self.new_encoder()
        self._owner = threading.get_ident()
        self._paused_at: LogPosition | None = None
        self._disk_lock = threading.Lock()
        with ExitStack() as opened:
            self._state_file = opened.enter_context(closing(open_state_file(parameters, fs)))
            self._publish_state()
            self.log_series: Final = LogSeries(parameters.log_directory.resolve(), parameters.log_name)
            self._logs = opened.enter_context(closing(self._open_logs()))
            self._resume()
            self._opened = opened.pop_all()

    def _open_logs(self) -> LogSet:
        state_file = self._state_file
        if state_file.path_of(REDATING).exists():
            raise RetickError("`retick redate` was stopped before it had finished. Run it again.")
        if not state_file.days:
            if self.log_series.has_sidecars():
                raise RetickError(
                    f"{state_file.path} is missing, so the logs beside it cannot be "
                    "continued. Restore it, or recover those logs and start with an empty logDirectory."
                )
            state_file.days[self.today()] = {}
        if not state_file.start_count:
            self._check_foreign_log(self.log_series.daily(max(state_file.days)))
            state_file.interval_tables = list(self.interval_tables)
            if self._role != "spare":
                state_file.lineage = Lineage().forked({}, self._role == "chained")
        state_file.start_count += 1
        state_file.save()
        return LogSet(self.log_series, state_file, self.log_schemas, self.clock)

    def _check_foreign_log(self, path: Path) -> None:
        """A daily log that kdb+ began can be continued, but only by a tickerplant that takes its place."""
        if path.exists() and (self._role != "primary" or self.interval_tables):
            raise UsageError(
                f"{path} is another tickerplant's log, and only a primary with no intradayTables can "
                "continue it. Give this one its own logDirectory or logName."
            )

    def _resume(self) -> None:
        """Load the windows, close what ended while nothing ran, and begin an epoch."""
        state_file, logs = self._state_file, self._logs
        for name, table in self.schema.items():
            had = state_file.columns.get(name, [table.column_names])[0]
            if "date" in set(table.column_names) - set(had) and logs.sequences[name]:
                raise UsageError(
                    f"{name} has been logged without a column named date. Adding one would hide the dates of "
                    "all those rows from queries. Give it another name."
                )
        if not isinstance(self.due(), DayEnd):
            if self._role != "spare":
                logs.check_types()
            logs.adopt_schema(self.log_schemas)
        self._windows = {
            name: self._load_window(name) for name, table in self.schema.items() if table.key_count
        }
        if boundary := self.due():
            self._roll_over(boundary)
        if self._role != "spare":
            state_file.begin_epoch(logs.sequences)
        if self._role == "primary" and state_file.lineage.current == UNNAMED:
            logs.adopt_lineage(state_file.lineage.forked(logs.sequences))
        for name, table in self.schema.items():
            state_file.note_columns(name, table.column_names)
        state_file.save()
        self._publish_state()

    def _load_window(self, table: str) -> KeyedWindow:
        path, max_rows = self._state_file.snapshot_path(table), self.parameters.max_window_rows
        if path.exists():
            window, sequence = read_snapshot(path, self.schema[table], max_rows)
        else:
            window, sequence = KeyedWindow(self.schema[table], max_rows), 0
        log_end = self.position()
        reader = CatchUp(
            self.log_series, self.logged_schema, {table: sequence}, log_end.day, log_end.interval
        )
        for event in reader.advance(log_end):
            if isinstance(event, Batch):
                window.replay(event.rows)
        return window

    def close(self) -> None:
        with self._disk_lock:
            self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Facts, for any thread.

    @property
    def role(self) -> Role:
        return self._role

    @property
    def state(self) -> SavedState:
        return self._state

    def _publish_state(self) -> None:
        self._state = self._state_file.view()
        if self.parameters.primary and not self._state_file.is_promoted:
            self._role: Role = "spare"
        else:
            self._role = "chained" if self.parameters.tickerplant else "primary"

    def today(self) -> datetime.date:
        """The trading day by the clock, which need not be the open day."""
        return self._calendar.day_at(self.clock.now_ns())

    def latest_likely_day(self) -> datetime.date:
        return self._state_file.latest_likely_day(self.today())

    def log_kind(self, table: str) -> LogKind:
        return LogKind.INTERVAL if table in self.interval_tables else LogKind.DAILY

    def private_path(self, suffix: str) -> Path:
        return self._state_file.path_of(suffix)

    def read_snapshots(self) -> dict[str, bytes]:
        """The file of each window that has been through an end of day."""
        paths = {table: self._state_file.snapshot_path(table) for table in self._windows}
        return {table: path.read_bytes() for table, path in paths.items() if path.exists()}

    def check_log_folder(self) -> None:
        if not self._state_file.path.exists():
            raise RetickError(
                f"{self._state_file.path} has gone, and rows logged beside it might never be read. Stopping. "
                "Put the log folder back, or start again without it."
            )

    def new_encoder(self) -> Encoder:
        return Encoder(self.logged_schema, self._layouts, self.parameters.include_columns)

    def new_validator(self) -> Validator:
        include_columns, earlier_columns = self.parameters.include_columns, self._state.columns
        return Validator(
            self.schema, self._layouts, include_columns, earlier_columns, self._calendar, self.clock
        )

    # Facts, for the owner. While it is paused, they are as they were when the pause began.

    def _assert_owner(self) -> None:
        assert threading.get_ident() == self._owner, "only the thread that made the core may call this"

    def position(self) -> LogPosition:
        """Where the logs end."""
        self._assert_owner()
        return self._paused_at or self._logs.position()

    def open_day(self) -> datetime.date:
        """As `.u.d`."""
        self._assert_owner()
        return (self._paused_at or self._logs).day

    def sequences(self) -> Sequences:
        """How many rows of each table have ever been logged."""
        self._assert_owner()
        ends = (self._paused_at or self._logs).sequences
        return {table: ends[table] for table in self.schema}

    def base_data(self, table: str, block_rows: int) -> Iterator[Table]:
        """A window's rows as they are at this call."""
        self._assert_owner()
        return self._windows[table].base_blocks(block_rows)

    # Appending, and what is due. For the owner, while it is not paused.

    def _assert_appending(self) -> None:
        assert threading.get_ident() == self._owner, "only the thread that made the core may call this"
        assert self._paused_at is None, "the logs are being reopened"

    def prepare(self, table: str, publication: Publication) -> tuple[Resolution, Update]:
        """Resolve opcodes against the window as it is. Append the update before preparing another."""
        window_changes: dict[str, WindowChanges] = {}
        resolution = self._resolve(table, publication, window_changes)
        parts = [resolution.changes]
        if window_changes and publication.is_transaction:
            bounds = pairwise([0, *resolution.block_ends.tolist()])
            parts = [resolution.changes.take(slice(start, end)) for start, end in bounds]
        return resolution, Update.of(self._encoder.from_tables(table, parts), window_changes)

    def prepare_interleaved(
        self, publications: Mapping[str, Publication], order: Array
    ) -> tuple[list[Resolution], Update]:
        """As `prepare`. No table's changes depend on another's, so each is resolved whole, then merged."""
        window_changes: dict[str, WindowChanges] = {}
        resolutions = [self._resolve(table, each, window_changes) for table, each in publications.items()]
        changes = zip(publications, (each.changes for each in resolutions), strict=True)
        parts = {number: part for number, part in enumerate(changes) if len(part[1])}
        chunks = self._encoder.from_interleaved(parts, order_of_changes(order, resolutions))
        return resolutions, Update.of(chunks, window_changes)

    def _resolve(
        self, table: str, publication: Publication, window_changes: dict[str, WindowChanges]
    ) -> Resolution:
        self._assert_appending()
        if (window := self._windows.get(table)) is None:
            return resolve_stream(publication)
        try:
            return window.resolve(publication)
        finally:
            window_changes[table] = window.take_changes()

    def append(self, chunk: Chunk, window_changes: Mapping[str, WindowChanges]) -> None:
        """Hand one log's chunk to the operating system. After an error, no log or window has changed."""
        assert threading.get_ident() == self._owner and self._paused_at is None, "not the appending thread"
        if len(chunk.records) > MAX_RECORD_BYTES:
            raise LimitError(f"an update may take at most {MAX_RECORD_BYTES:,} bytes in the log. Split it.")
        self._logs.append(chunk)
        if window_changes:
            for table in window_changes.keys() & chunk.row_counts.keys():
                self._windows[table].apply(window_changes[table])

    def due_ns(self) -> float:
        """When `due` will next give a boundary. While paused, never: ask again afterwards."""
        self._assert_owner()
        return float("inf") if self._paused_at else min(self._day_end_ns(), self._interval_end_ns())

    def _day_end_ns(self) -> float:
        """A spare or a chained tickerplant ends its day when the one that it follows does."""
        return self._calendar.day_end_ns(self._logs.day) if self._role == "primary" else float("inf")

    def _interval_end_ns(self) -> float:
        logs = self._logs
        if self._role == "spare" or not logs.can_roll:
            return float("inf")
        # If the clock has been put back, the interval ends by the clock as it is now.
        logs.interval_opened_ns = min(logs.interval_opened_ns, self.clock.now_ns())
        return self._calendar.interval_end_ns(logs.interval_opened_ns)

    def due(self) -> Roll | DayEnd | None:
        self._assert_appending()
        now_ns = self.clock.now_ns()
        if now_ns >= self._day_end_ns():
            return self.day_end()
        return self.interval_end() if now_ns >= self._interval_end_ns() else None

    def interval_end(self, next_interval: int | None = None) -> Roll:
        """The boundary that would end the interval here."""
        self._assert_appending()
        if not self._logs.can_roll:
            raise UsageError(
                "there is no interval to end: intradayTables is blank, or the day has had 10,000."
            )
        sequences = {table: self._logs.sequences[table] for table in self.interval_tables}
        return Roll(self._logs.day, next_interval or self._logs.interval + 1, sequences)

    def day_end(self, next_day: datetime.date | None = None) -> DayEnd:
        """The boundary that would end the day here."""
        self._assert_appending()
        day = self._logs.day
        return DayEnd(day, self.sequences(), next_day or max(day + _DAY, self.today()))

    def pause(self) -> None:
        """Append nothing until `unpause`, so that another thread may reopen the logs."""
        self._assert_appending()
        self._paused_at = self._logs.position()

    def unpause(self) -> None:
        self._assert_owner()
        self._paused_at = None

    # Waiting for the disk. For any thread, even while rows are appended. After an OSError, call again.

    @contextmanager
    def _using_disk(self) -> Iterator[None]:
        with self._disk_lock:
            open_logs = self._logs.open_paths()
            try:
                yield
            except OSError as error:
                if error.filename not in map(str, open_logs):
                    raise
                # The kernel may have dropped the pages, and a second sync would then report success.
                raise RetickError(
                    f"cannot sync {error.filename}: {error.strerror}. Stopping, as rows since the last "
                    "sync may be lost. Check the disk, then start again."
                ) from error

    def sync(self) -> None:
        """Put all that was appended before this call on stable storage."""
        with self._using_disk():
            self._logs.sync()

    def note_gap(self, day: datetime.date, reason: str) -> None:
        """A chained tickerplant lacks some of its upstream's rows of this day."""
        with self._using_disk():
            self._state_file.gaps.setdefault(day.isoformat(), reason)
            self._save_changes()

    def note_saved(self, saved: TablesByDay) -> None:
        """An RDB has dropped these days' tables, so one that starts need not replay them."""
        with self._using_disk():
            self._state_file.note_saved(saved)
            self._save_changes()

    def copy_epochs(self, epochs: list[Epoch]) -> None:
        """A spare takes its primary's. Once it is promoted, this does nothing."""
        with self._using_disk():
            if self._role == "spare":
                self._state_file.epochs = epochs
                self._save_changes()

    def copy_days(self, unsaved: TablesByDay, open_day: datetime.date, forced_day: datetime.date) -> None:
        """As `copy_epochs`, for what the primary knows of the days up to its `open_day`."""
        with self._using_disk():
            if self._role == "spare":
                self._state_file.copy_unsaved(unsaved, open_day)
                self._state_file.forced_day = forced_day
                self._save_changes()

    def _save_changes(self) -> None:
        if self._state_file.view() != self._state:
            self._state_file.save()
            self._publish_state()

    # Reopening the logs. For the owner, or for any thread while the owner is paused. After an OSError, call
    # again before appending.

    @contextmanager
    def _reopening(self) -> Iterator[None]:
        assert self._paused_at or threading.get_ident() == self._owner, "pause the core first"
        with self._using_disk():
            yield
            self._publish_state()

    def roll_over(self, boundary: Roll | DayEnd, is_forced: bool = False) -> None:
        """Seal logs and open the next. With `is_forced`, the next day is meant to be ahead of the clock."""
        with self._reopening():
            if is_forced and isinstance(boundary, DayEnd):
                self._state_file.forced_day = boundary.next_day
            self._roll_over(boundary)

    def _roll_over(self, boundary: Roll | DayEnd) -> None:
        logs = self._logs
        if isinstance(boundary, Roll):
            logs.begin_interval(boundary.interval)
            return
        if logs.day < boundary.next_day:
            logs.sync()
            for table, window in self._windows.items():
                write_snapshot(self._state_file.snapshot_path(table), window, logs.sequences[table], self.fs)
        logs.begin_day(boundary.next_day)

    def copy_log_schemas(self, schemas: LogSchemas) -> None:
        """A spare logs rows under the schema that they had. Once it is promoted, this does nothing."""
        with self._reopening():
            if self._role == "spare":
                self._logs.adopt_schema(schemas)

    def copy_lineage(self, lineage: Lineage) -> None:
        """A spare takes its primary's. Once it is promoted, this does nothing."""
        with self._reopening():
            if self._role == "spare":
                self._logs.adopt_lineage(lineage)
                self._state_file.save()

    def promote(self) -> None:
        """The old primary may have logged other rows under the numbers to come, so a history begins."""
        with self._reopening():
            state_file, logs = self._state_file, self._logs
            logs.adopt_schema(self.log_schemas)
            epochs, lineage = state_file.epochs, state_file.lineage
            try:
                logs.adopt_lineage(lineage.forked(logs.sequences))
                state_file.begin_epoch(logs.sequences)
                state_file.is_promoted = True
                state_file.save()
            except OSError:
                state_file.epochs, state_file.lineage, state_file.is_promoted = epochs, lineage, False
                raise
