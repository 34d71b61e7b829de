"""Merges a day's sym partitions, and what only its logs hold, into the tables that EOD mode would make."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from hdb.intraday._rows import STEP
from hdb.intraday.order import SymOrder
from hdb.intraday.reader import BATCH_ROWS, IntradayDay
from logrecovery.eod.recovery import Recovery
from logrecovery.eod.replay_day import ReplayedDay
from logrecovery.intraday.firsts import column_stats_of
from logrecovery.intraday.interval_record import (
    IntervalCommit,
    archived,
    is_one_series,
    tables_of,
    uncommitted,
)
from logrecovery.replay.day_logs import DayLogs
from logrecovery.replay.stats import ReplayStats
from logrecovery.report import DayReport
from logrecovery.sort.column_output import SortedTable
from logrecovery.sort.column_stats import ColumnStats
from logrecovery.sort.runs import RunRows
from logrecovery.sort.symbols import SymList
from tickcore.errors import RetickError
from tickcore.log.findings import Finding, FindingKind
from tickcore.log.sequences import row_count_in
from tickcore.q.schema import TableSchema
from tickcore.q.values import Array
from tickcore.system.fs import FileSystem


class CommittedTable:
    """A table of the intraday directory, read in sym order. Its codes are positions in that date's `sym`."""

    thread_count = 8
    """More than there are cores: hours-old files come from the disk, and each small read waits for it."""

    def __init__(
        self,
        stored: IntradayDay,
        sym_list: SymList,
        schema: TableSchema,
        column_stats: ColumnStats,
        plan: Path,
        fs: FileSystem,
    ) -> None:
        """`plan` is a scratch file for the batches, which are found once and then used for every column."""
        self.schema = schema
        self.sym_list = sym_list
        self.column_stats = column_stats
        self.row_count = stored.manifest.tables[schema.name].row_count
        self._stored, self._plan, self._fs = stored, plan, fs

    @cached_property
    def _order(self) -> SymOrder:
        return self._stored.order(self.schema.name, self.sym_list.order())

    def groups(self) -> tuple[Array, Array]:
        return self._order.positions, self._order.counts

    def columns(self) -> dict[str, Iterator[RunRows]]:
        lengths = []
        with self._fs.create(self._plan) as file:
            for batch in self._order.batches(BATCH_ROWS):
                file.append(batch.view(np.uint8))
                lengths.append(len(batch))
        return {name: self._chunks(name, lengths) for name in self.schema.column_names}

    def _chunks(self, column: str, lengths: list[int]) -> Iterator[RunRows]:
        with self._plan.open("rb") as file:
            for length in lengths:
                for batch in self._stored.split(self.schema.name, [column], np.fromfile(file, STEP, length)):
                    yield self._stored.read(self.schema.name, column, batch)


class NeedsReplay(Exception):
    """Why a day cannot be merged from its intraday data."""


def merge_intraday(
    recovery: Recovery,
    day: DayLogs,
    stored: IntradayDay,
    intervals: Sequence[IntervalCommit],
    scratch: Path,
    report: DayReport,
) -> ReplayedDay:
    """Every interval log has been committed. One is read again only if it has rows for other tables."""
    day.check_for_copies()
    if not is_one_series(intervals):
        raise NeedsReplay("several series of logs hold one table")
    sym_list, tables = SymList(stored.names), stored.manifest.tables
    schema = {name: table for interval in intervals for name, table in interval.schema.items()}
    schema |= recovery.replayer.schema(day, tables_of(intervals))
    committed: dict[str, SortedTable] = {
        name: CommittedTable(
            stored,
            sym_list,
            schema[name],
            column_stats_of(stored, intervals, schema[name]),
            scratch / f"{name}.plan",
            recovery.fs,
        )
        for name, table in tables.items()
        if table.row_count
    }
    if grown := [
        name for name in committed if schema[name].qtypes.keys() - tables[name].schema.qtypes.keys()
    ]:
        raise NeedsReplay(f"the schema of {grown[0]} has changed")
    gone = archived(intervals, day)
    histories = {log.history for log in day.logs}
    for interval in gone:
        if interval.has_other_tables and (interval.log.history in histories or not interval.is_numbered):
            raise must_replay(interval, "it holds tables outside intradayTableList")
    done = [interval for interval in intervals if interval in gone or not interval.has_other_tables]
    logs = uncommitted(done, day)
    replay, stats = recovery.replayer.read_logs(
        replace(day, logs=tuple(logs)), schema, {}, scratch, lambda table: table not in committed, report
    )
    if replay.passed_over & set(uncommitted(intervals, day)):
        raise NeedsReplay("the daily log holds an intraday table too")
    for interval in done:
        stats.add(interval.stats)
        report.kept_aside += interval.kept_aside
        if interval.has_other_tables:
            _note_lost_tables(interval, stats)
    for name in committed:
        stats.spans[name], stats.lost[name] = list(tables[name].spans or [None]), tables[name].lost_count
    return recovery.replayer.check_day(day, replay, stats, committed, report)


def _note_lost_tables(interval: IntervalCommit, stats: ReplayStats) -> None:
    """Its log went with its folder, and some of its tables were to go straight to the HDB."""
    for name in interval.stats.spans.keys() - interval.column_stats.keys():
        if row_count := row_count_in(interval.stats.spans_of(name)):
            stats.lost[name] += row_count
            message = f"it is gone, and with it {row_count:,} rows of {name}, which is not an intraday table"
            stats.note([Finding(FindingKind.SHORT, interval.log.name, 0, 0, message, name)])


def must_replay(interval: IntervalCommit, reason: str) -> RetickError:
    return RetickError(
        f"{interval.log.name} must be replayed again, because {reason}, but it is no longer with the logs as "
        "it was committed. Put it back. The intraday data is kept: if the logs as they are now hold all its "
        "rows, remove that date's intraday folder."
    )
