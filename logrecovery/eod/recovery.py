"""End-of-day recovery: each date's logs become that date's partition."""

from __future__ import annotations

import datetime
import difflib
import errno
import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from hdb.write.partition_swap import Stage
from hdb.write.store import Store
from logrecovery.eod.needs_recovery import is_due
from logrecovery.eod.policy import check_names, check_rejects
from logrecovery.eod.writedown import PartitionWriter, Replayed
from logrecovery.parameters import RecoveryParameters
from logrecovery.progress import Progress, no_bar
from logrecovery.replay.discovery import DayLogs, Log, by_date, ordered
from logrecovery.replay.kept_rows import Kept, kept_in_hdb
from logrecovery.replay.replayer import Analytics, Gauges, Replayer
from logrecovery.replay.selection import Selection
from logrecovery.replay.stats import ReplayStats
from logrecovery.report import DayReport, Report
from logrecovery.sort.column_output import SortedTable
from tickcore.coerce.schema_changes import retyped
from tickcore.errors import RetickError, describe_os_error
from tickcore.log.names import find_logs
from tickcore.log.read.sources import FileSource, LogSource
from tickcore.log.sequences import Spans, all_spans
from tickcore.q.qtypes import date_name
from tickcore.q.schema import Schema, TableSchema
from tickcore.speedometer import Speedometer
from tickcore.system.clock import SYSTEM_CLOCK, Clock
from tickcore.system.fs import DISK, FileSystem
from tickcore.text.schema_file import read_schema

_log = logging.getLogger(__name__)

Listing = Callable[[], Sequence[LogSource]]


@contextmanager
def reporting(report: DayReport) -> Iterator[None]:
    """Makes a day's failure part of its report, so that other days go on."""
    try:
        yield
    except RetickError as error:
        report.error = str(error)
    except MemoryError:
        report.error = "out of memory. Lower --block-size (blockSize), and run this again."
    except OSError as error:
        remedy = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Put that right"
        report.error = f"{describe_os_error(error)}. {remedy}, and run this again."
    if report.error:
        report.error = f"{report.step or 'start'}: {report.error}"
        report.tables.clear()
        report.is_finished = False


class Recovery:
    """`source` lists the logs, if they are not local. Without `progress`, speedometer lines are logged."""

    def __init__(
        self,
        parameters: RecoveryParameters,
        source: Listing | None = None,
        progress: Progress | None = None,
        fs: FileSystem = DISK,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self.parameters = parameters
        self.selection = Selection(parameters)
        self.fs = fs
        self.store = Store(parameters.hdb_directory, fs)
        self.last_listed: list[DayLogs] = []
        self._remote = source
        self._progress = progress
        self._clock = clock
        self._analytics = Analytics.load(parameters)
        self._schema_file()

    def run(self) -> Report:
        if not (days := self.days()):
            raise RetickError(f"there are no logs in {self._place()}. Name the tickerplant's log files.")
        return Report([self.recover(day) for day in days])

    def days(self) -> list[DayLogs]:
        """Every log by the date that it is saved to, oldest first."""
        logs, date = self._logs(), self.parameters.date
        if date is None:
            if undated := [log.source.name for log in logs if not log.parsed.day]:
                raise RetickError(
                    f"{undated[0]} has no date in its name. Nothing was written. "
                    "Give --date (in a parameter file, date), or leave that log out."
                )
            return by_date(logs)
        # A folder of many days' logs is not poured into one partition: there the date picks its own.
        named = {str(path) for path in self.parameters.log_file_list}
        if len({log.parsed.day for log in logs if log.source.name not in named} - {None}) > 1:
            logs = [log for log in logs if log.source.name in named or log.parsed.day == date]
            if not logs:
                raise RetickError(
                    f"{self._place()} has logs of several dates, but none of {date_name(date)}."
                )
        return [DayLogs(date, tuple(logs))] if logs else []

    def watched_days(self) -> list[DayLogs]:
        """For a process that stays up, which ignores undated files and waits for the folder to appear."""
        folder = self.parameters.log_directory
        if not self._remote and folder and not folder.exists():
            return []
        self.last_listed = by_date(self._logs())
        return self.last_listed

    def due_days(self) -> list[DayLogs]:
        ended = {day.date for day in self.watched_days() if day.has_ended(self.today())}
        # Listed again, because a day's last log may have appeared between the listing and the seal.
        return [day for day in self.watched_days() if day.date in ended and self.is_due(day)]

    def is_due(self, day: DayLogs) -> bool:
        return is_due(day, self.schema(day), self.selection, self.store)

    def recover(self, day: DayLogs) -> DayReport:
        report = DayReport(day.date)
        with reporting(report), self.stage(day.date) as stage:
            self.publish_in(stage, self.replay_into(day, stage.scratch, report))
        return report

    def replay(self, day: DayLogs, scratch: Path) -> Replayed:
        """The first half of `recover`. It writes only to `scratch`, and raises if the day fails."""
        self.fs.ensure_folder(scratch)
        return self.replay_into(day, scratch, DayReport(day.date))

    def publish(self, replayed: Replayed) -> DayReport:
        with reporting(replayed.report), self.stage(replayed.day.date) as stage:
            self.publish_in(stage, replayed)
        return replayed.report

    @contextmanager
    def stage(self, date: datetime.date) -> Iterator[Stage]:
        self.store.check_sym()
        with self.store.stage(date) as stage:
            yield stage

    def publish_in(self, stage: Stage, replayed: Replayed) -> None:
        PartitionWriter(replayed, self.parameters, self.store, stage, self._progress or no_bar, self.fs).run()

    def schema(self, day: DayLogs, saved: Iterable[TableSchema] = ()) -> Schema:
        """The schema file's tables and the logged ones, with every column that they had on this day."""
        saved, declared = list(saved), [table.as_logged() for table in self._schema_file().values()]
        schema = day.schema(saved, declared)
        if self.selection.adopts:
            return schema
        logged = [
            table for sidecar in day.sidecars for _, table, has_rows in sidecar.definitions() if has_rows
        ]
        return {table.name: schema[table.name] for table in [*declared, *logged, *saved]}

    @property
    def merges(self) -> bool:
        return self.parameters.merge

    def kept_in_hdb(self, day: DayLogs, others: Mapping[str, Spans]) -> Kept | None:
        """The partition, if the day is to be added to it. `others` are rows at hand besides the logs'."""
        return kept_in_hdb(self.store, day, self.selection, others) if self.merges else None

    def read(
        self,
        day: DayLogs,
        schema: Schema,
        held: Mapping[str, Spans],
        scratch: Path,
        keeps: Callable[[str], bool],
        report: DayReport,
        kept: Sequence[Kept] = (),
    ) -> tuple[Replayer, ReplayStats]:
        replay = Replayer(self.parameters, self._analytics, schema, scratch, keeps, self.fs)
        emit = _log.debug if self._progress else _log.info
        bar = self._progress or no_bar
        with (
            report.timing("replay"),
            Speedometer(self.parameters, emit, self._clock) as meter,
            bar(
                f"Replaying {date_name(report.date)}", sum(log.source.size_bytes() for log in day.logs)
            ) as advance,
        ):
            for each in kept:
                replay.take_in(each)
            account = replay.read(day, held, Gauges(meter, advance, self.parameters.counts_text))
            check_names(account, replay.schema, self.selection, self.parameters.schema_file is not None)
        report.notes += [f"logReplayFunct did not replay {log.name}." for log in replay.skipped]
        return replay, account

    def gather(
        self,
        day: DayLogs,
        replay: Replayer,
        account: ReplayStats,
        joined: dict[str, SortedTable],
        report: DayReport,
        kept: Sequence[Kept] = (),
    ) -> Replayed:
        """Check the whole day, and list the tables to save. Those in `joined` need no runs."""
        tables: dict[str, SortedTable] = {
            name: joined.get(name) or replay.sorted(name)
            for name in sorted({*replay.schema, *joined})
            if self.selection.saves(name) or name in replay.tables or name in joined
        }
        account.note(day.gaps([log.name for log in account.logs]) + day.refusals())
        for name, bounds in day.bounds().items():
            if name in tables and (account.spans_of(name) or day.is_numbered):
                account.spans.setdefault(name, []).extend(bounds)
        describe(account, report)
        with report.timing("replay"):
            self._check_listed({*replay.schema, *joined, *account.records})
            check_rejects(account, {*tables, *(account.records.keys() & replay.schema.keys())})
        self._note_types(tables, report)
        has_ended = day.has_ended(self.today()) or any(each.has_ended for each in kept)
        if not has_ended:
            report.notes.append("The logs do not show that the day has ended, so it is not marked finished.")
        was_finished = any(each.is_finished for each in kept)
        return Replayed(day, tables, account, has_ended, report, replay.aside_paths, was_finished)

    def _note_types(self, tables: Mapping[str, SortedTable], report: DayReport) -> None:
        for name, declared in self._schema_file().items():
            for column in retyped(tables[name].schema, declared) if name in tables else ():
                report.notes.append(
                    f"{name}.{column.name} is saved as it was logged, as {column.qtype.label}, and not as "
                    f"the schema file's {declared.qtypes[column.name].label}."
                )

    def replay_into(
        self, day: DayLogs, scratch: Path, report: DayReport, kept: Sequence[Kept] | None = None
    ) -> Replayed:
        """The day's logs and the `kept` rows, which are by default those that only the partition has."""
        if kept is None:
            kept = list(filter(None, [self.kept_in_hdb(day, {})]))
        report.notes += day.check_for_copies({str(path) for path in self.parameters.log_file_list})
        if others := [log.name for log in day.logs if log.parsed.day not in (None, day.date)]:
            report.notes.append(f"{others[0]} is named for another date than the one given.")
        schema = self.schema(day, [source.schema for each in kept for source in each.sources().values()])
        held = all_spans(each.spans for each in kept)
        replay, account = self.read(day, schema, held, scratch, lambda table: True, report, kept)
        for each in kept:
            account.add(each.account)
            report.notes.append(f"The rows in {each.root} were kept, as these logs do not hold them all.")
        return self.gather(day, replay, account, {}, report, kept)

    def _check_listed(self, known: set[str]) -> None:
        if unknown := sorted(self.selection.listed - known):
            nearest = difflib.get_close_matches(unknown[0].lower(), known, 1, 0)
            hint = f" The nearest is {nearest[0]}." if nearest else ""
            raise RetickError(f"neither the schema nor the logs have a table {unknown[0]}.{hint}")

    def _schema_file(self) -> Schema:
        """A process that stays up must see a column that was added to the file."""
        path = self.parameters.schema_file
        return _read_version(path, path.read_bytes() if path.is_file() else b"") if path else {}

    def _paths(self) -> Sequence[Path]:
        folder = self.parameters.log_directory
        return self.parameters.log_file_list or ([folder] if folder else [])

    def _place(self) -> str:
        return ", ".join(map(str, self._paths())) or "the log streamer's folder"

    def _local_logs(self) -> list[LogSource]:
        return [FileSource(path) for path in find_logs(self._paths())]

    def _logs(self) -> list[Log]:
        series = self.parameters.log_name
        sources = self._remote() if self._remote else self._local_logs()
        return [log for log in ordered(sources) if series in (None, log.parsed.series)]

    def today(self) -> datetime.date:
        return datetime.datetime.fromtimestamp(self._clock.now_ns() / 1e9, self.parameters.timezone).date()


@functools.lru_cache(maxsize=1)
def _read_version(path: Path, _content: bytes) -> Schema:
    return read_schema(path)


def describe(account: ReplayStats, report: DayReport) -> None:
    report.logs = [log.name for log in account.logs]
    report.byte_count, report.record_count = account.byte_count, account.record_count
    report.problems += [found.text for found in account.found]
    report.findings += [found.details for found in account.found]
