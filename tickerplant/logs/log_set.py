"""The open logs of a trading day: appending, syncing, rolling, and carrying on after a restart.

A day ends when the ledger names the next. Sealing and creating logs follow from that, so a restart
can finish them. After a failed write, any call here may be made again.
"""

import datetime
import logging
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tickcore.coerce.schema_changes import retyped
from tickcore.errors import UsageError
from tickcore.log.names import daily_name, interval_name
from tickcore.log.sidecar import read_sidecar, sidecar_path
from tickcore.log.write.writer import LogWriter
from tickcore.protocol.events import Sequences
from tickcore.q.schema import Schema
from tickcore.system.clock import Clock
from tickcore.system.fs import PRIVATE_FOLDER
from tickerplant.ingest._chunks import Chunk
from tickerplant.logs.reject_logs import ANY_DATE, describe_refusals, reject_logs
from tickerplant.logs.state_file import StateFile

logger = logging.getLogger(__name__)

DAILY, INTERVAL = 0, 1
"""The two lanes, each with one open log."""

LAST_INTERVAL = 9999


@dataclass(frozen=True)
class LogSeries:
    """Where one tickerplant's logs are."""

    folder: Path
    log_name: str

    def daily(self, day: datetime.date) -> Path:
        return self.folder / daily_name(self.log_name, day)

    def interval(self, day: datetime.date, number: int) -> Path:
        return self.folder / interval_name(self.log_name, day, number)

    def interval_numbers(self, day: datetime.date) -> list[int]:
        """Taken from the sidecars, which outlast logs that were moved away."""
        pattern = f"{self.daily(day).name}_[0-9][0-9][0-9][0-9].sidecar"
        return sorted(int(path.stem[-4:]) for path in (self.folder / PRIVATE_FOLDER).glob(pattern))

    def has_sidecars(self) -> bool:
        return any((self.folder / PRIVATE_FOLDER).glob(f"{self.log_name}{ANY_DATE}*.sidecar"))


@dataclass(frozen=True)
class LogPosition:
    """How far the logs went at one moment."""

    day: datetime.date
    interval: int
    sequences: Sequences
    days: dict[datetime.date, Sequences]
    open_sizes: dict[Path, int]
    record_counts: dict[Path, int]
    """For each of the day's logs, the daily log first."""


class LogSet:
    def __init__(self, series: LogSeries, state_file: StateFile, lanes: list[Schema], clock: Clock) -> None:
        """Reopens the ledger's last day as its logs were. Call `adopt_schema` before appending."""
        self.series, self._state_file, self._lanes, self._clock = series, state_file, lanes, clock
        *earlier, self.day = state_file.days
        self.sequences = {table: 0 for lane in lanes for table in lane} | state_file.days[self.day]
        self.interval = 0
        self.interval_opened_ns = clock.now_ns()
        self._writers: dict[int, LogWriter] = {}
        self._sealed_counts: dict[Path, int] = {}
        try:
            if earlier:
                self._finish_sealing(earlier[-1])
            self._reopen()
        except BaseException:
            self.close()
            raise

    def _finish_sealing(self, day: datetime.date) -> None:
        numbers = self.series.interval_numbers(day)
        if numbers and (writer := self._reopened(self.series.interval(day, numbers[-1]))):
            writer.seal()
        if writer := self._reopened(self.series.daily(day)):
            writer.seal(self._day_notes(day))

    def _reopened(self, path: Path) -> LogWriter | None:
        sidecar = read_sidecar(path)
        return self._writer(path, sidecar.epochs[-1].schema) if sidecar and not sidecar.sealed else None

    def _writer(self, path: Path, schema: Schema, afresh: bool = False) -> LogWriter:
        starts = {table: self.sequences.get(table, 0) for table in schema}
        notes = {"opened_ns": self.interval_opened_ns, "lineage": self._state_file.lineage.forks}
        writer = LogWriter(
            path, schema, self._state_file.start_count, starts, notes, self._state_file.fs, afresh
        )
        for finding in writer.findings:
            logger.warning("%s", finding)
        return writer

    def _reopen(self) -> None:
        for number in self.series.interval_numbers(self.day):
            path = self.series.interval(self.day, number)
            if not (sidecar := read_sidecar(path)):
                continue
            if sidecar.sealed:
                self._advance(sidecar.ends)
                self.interval, self._sealed_counts[path] = number + 1, sidecar.record_count
            else:
                self.interval, self.interval_opened_ns = number, sidecar.notes["opened_ns"]
                self._install(INTERVAL, self._writer(path, sidecar.epochs[-1].schema))
        if writer := self._reopened(self.series.daily(self.day)):
            self._install(DAILY, writer)

    def _install(self, lane: int, writer: LogWriter) -> None:
        self._writers[lane] = writer
        self._advance(writer.ends)

    def _advance(self, ends: Sequences) -> None:
        self.sequences |= {table: max(end, self.sequences.get(table, 0)) for table, end in ends.items()}

    def check_types(self) -> None:
        """A day's rows of one table are saved together, so a column has one type all day."""
        paths = [self.series.interval(self.day, number) for number in self.series.interval_numbers(self.day)]
        declared, first = {**self._lanes[DAILY], **self._lanes[INTERVAL]}, self._state_file.days[self.day]
        for sidecar in filter(None, map(read_sidecar, [*paths, self.series.daily(self.day)])):
            for _, table, has_rows in sidecar.definitions():
                if (
                    has_rows
                    and table.name in declared
                    and self.sequences[table.name] > first.get(table.name, 0)
                ):
                    for column in retyped(table, declared[table.name]):
                        raise UsageError(
                            f"{table.name}.{column.name} was logged today as {column.qtype.label}, and is "
                            f"now {declared[table.name].qtypes[column.name].label}. Put it back for now. To "
                            "change it: stop its feeds, run `retick eod`, and restart."
                        )

    def note_lineage(self) -> None:
        for writer in self._writers.values():
            writer.note({"lineage": self._state_file.lineage.forks})

    def adopt_schema(self, lanes: list[Schema]) -> None:
        """Have the open logs take these tables and columns."""
        self._lanes = lanes
        self.sequences = {table: 0 for lane in lanes for table in lane} | self.sequences
        first = self._state_file.days[self.day]
        for table in sorted(set(self._state_file.interval_tables) ^ set(self._lanes[INTERVAL])):
            if any(table in lane for lane in self._lanes) and self.sequences[table] > first.get(table, 0):
                raise UsageError(
                    f"intradayTables would move {table} to another log, and it already has rows today. Put "
                    "it back for now. To move it: stop its feeds, run `retick eod`, and restart."
                )
        if INTERVAL in self._writers and not self._lanes[INTERVAL]:
            self._seal_interval()
        for lane, writer in list(self._writers.items()):
            sidecar = read_sidecar(writer.path)
            if not sidecar or sidecar.epochs[-1].schema != self._lanes[lane]:
                self._writers.pop(lane).close()
                # If nothing was logged under the old schema, it need not constrain the new.
                self._install(lane, self._writer(writer.path, self._lanes[lane], not writer.record_count))
        self._open_missing()

    def _open_missing(self) -> None:
        self._state_file.interval_tables = list(self._lanes[INTERVAL])
        if DAILY not in self._writers:
            self._install(DAILY, self._writer(self.series.daily(self.day), self._lanes[DAILY]))
        if INTERVAL not in self._writers and self._lanes[INTERVAL]:
            self.interval_opened_ns = self._clock.now_ns()
            path = self.series.interval(self.day, self.interval)
            self._install(INTERVAL, self._writer(path, self._lanes[INTERVAL]))

    def append(self, chunk: Chunk) -> None:
        self._writers[chunk.lane].append(chunk.records, chunk.record_count, chunk.row_counts)
        for table, row_count in chunk.row_counts.items():
            self.sequences[table] += row_count

    def sync(self) -> None:
        """May run on another thread beside `append`. After an error the logs must be opened again."""
        for writer in self._writers.values():
            try:
                if writer.synced_bytes < writer.size_bytes:
                    writer.sync()
            except OSError as error:
                # The rows are durable before the sidecar is written, and the next sync writes it again.
                if error.filename != str(sidecar_path(writer.path)) or writer.owes_entry:
                    raise

    @property
    def can_roll(self) -> bool:
        return bool(self._lanes[INTERVAL]) and self.interval < LAST_INTERVAL

    def begin_interval(self, number: int) -> None:
        while self.interval < number:
            self._open_missing()
            self._seal_interval()
        self._open_missing()

    def _seal_interval(self) -> None:
        writer = self._writers[INTERVAL]
        writer.seal()
        del self._writers[INTERVAL]
        self._sealed_counts[writer.path] = writer.record_count
        self.interval += 1

    def begin_day(self, day: datetime.date) -> None:
        """The ledger is about to count every row so far: `sync` first."""
        if self.day < day:
            first = self._state_file.days[self.day]
            if tables := [table for table, end in self.sequences.items() if end > first.get(table, 0)]:
                self._state_file.unsaved = self._state_file.unsaved | {self.day: tables}
            self._state_file.days[day] = dict(self.sequences)
            self._state_file.interval_tables = list(self._lanes[INTERVAL])
            self._forget_deleted_days()
            self._state_file.save()
            if INTERVAL in self._writers:
                self._seal_interval()
            if DAILY in self._writers:
                self._writers[DAILY].seal(self._day_notes(self.day))
                del self._writers[DAILY]
            self.day, self.interval, self._sealed_counts = day, 0, {}
        self._open_missing()

    def _forget_deleted_days(self) -> None:
        for day in list(self._state_file.days):
            if day == self.day or day in self._state_file.unsaved or self.series.daily(day).exists():
                break
            del self._state_file.days[day]
            self._state_file.gaps.pop(day.isoformat(), None)

    def _day_notes(self, day: datetime.date) -> dict[str, Any]:
        last_interval = max(self.series.interval_numbers(day), default=None)
        firsts, ends = (
            self._state_file.days[day],
            next(x for date, x in self._state_file.days.items() if date > day),
        )
        return {
            "last_interval": last_interval,
            "gap": self._state_file.gaps.get(day.isoformat()),
            "day": {table: (firsts.get(table, 0), end) for table, end in ends.items()},
            "refused": describe_refusals(reject_logs(self.series.daily(day))),
        }

    def mark(self) -> LogPosition:
        writers = self._writers.values()
        counts = self._sealed_counts | {writer.path: writer.record_count for writer in writers}
        return LogPosition(
            self.day,
            self.interval,
            dict(self.sequences),
            dict(self._state_file.days),
            {writer.path: writer.size_bytes for writer in writers},
            dict(sorted(counts.items())),
        )

    def close(self) -> None:
        with ExitStack() as writers:
            while self._writers:
                writers.callback(self._writers.popitem()[1].close)
