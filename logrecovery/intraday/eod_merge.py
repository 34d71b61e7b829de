"""Joins a day's sym partitions, and what only its logs hold, into the tables that EOD mode would make."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hdb.intraday.reader import IntradayDay
from logrecovery.eod.recovery import Recovery
from logrecovery.eod.writedown import Replayed
from logrecovery.intraday.interval_record import (
    IntervalCommit,
    archived,
    census_of,
    is_one_series,
    tables_of,
    uncommitted,
)
from logrecovery.replay.discovery import DayLogs
from logrecovery.replay.stats import ReplayStats
from logrecovery.report import DayReport
from logrecovery.sort.column_output import SortedTable
from logrecovery.sort.column_stats import ColumnStats
from logrecovery.sort.runs import Chunk
from logrecovery.sort.symbols import Domain
from tickcore.errors import RetickError
from tickcore.log.findings import Finding, FindingKind
from tickcore.log.sequences import row_count_in
from tickcore.q.schema import TableSchema
from tickcore.q.values import Array


class CommittedTable:
    """A table of the intraday directory, read in sym order. Its codes are positions in that date's `sym`."""

    thread_count = 8
    """More than there are cores: hours-old files come from the disk, and each small read waits for it."""

    def __init__(self, stored: IntradayDay, domain: Domain, schema: TableSchema, census: ColumnStats) -> None:
        self.schema = schema
        self.domain = domain
        self.census = census
        self.row_count = stored.manifest.tables[schema.name].row_count
        self._stored = stored

    def groups(self) -> tuple[Array, Array]:
        counts = self._stored.counts(self.schema.name)
        order = self.domain.order() if self.schema.has_syms else np.zeros(1, np.int32)
        order = order[counts[order] > 0]
        return order, counts[order]

    def columns(self) -> dict[str, Iterator[Chunk]]:
        partitions, _ = self.groups()
        return {
            name: self._stored.chunks(self.schema.name, name, partitions) for name in self.schema.column_names
        }


class NeedsReplay(Exception):
    """Why a day cannot be joined."""


def join(
    recovery: Recovery,
    day: DayLogs,
    stored: IntradayDay,
    hours: Sequence[IntervalCommit],
    scratch: Path,
    report: DayReport,
) -> Replayed:
    """Every interval log has been committed. One is read again only if it has rows for other tables."""
    day.check_for_copies()
    if not is_one_series(hours):
        raise NeedsReplay("several series of logs hold one table")
    domain, tables = Domain(stored.names), stored.manifest.tables
    schema = {name: table for hour in hours for name, table in hour.schema.items()}
    schema |= recovery.schema(day, tables_of(hours))
    joined: dict[str, SortedTable] = {
        name: CommittedTable(stored, domain, schema[name], census_of(hours, schema[name]))
        for name, table in tables.items()
        if table.row_count
    }
    if grown := [name for name in joined if schema[name].qtypes.keys() - tables[name].schema.qtypes.keys()]:
        raise NeedsReplay(f"the schema of {grown[0]} has changed")
    gone = archived(hours, day)
    histories = {log.history for log in day.logs}
    for hour in gone:
        if hour.has_more and (hour.log.history in histories or not hour.is_numbered):
            raise must_replay(hour, "it holds tables outside intradayTableList")
    done = [hour for hour in hours if hour in gone or not hour.has_more]
    logs = uncommitted(done, day)
    replay, account = recovery.read(
        replace(day, logs=tuple(logs)), schema, {}, scratch, lambda table: table not in joined, report
    )
    if replay.passed_over & set(uncommitted(hours, day)):
        raise NeedsReplay("the daily log holds an intraday table too")
    for hour in done:
        account.add(hour.account)
        report.kept_aside += hour.kept_aside
        if hour.has_more:
            _note_lost_tables(hour, account)
    for name in joined:
        account.spans[name], account.lost[name] = list(tables[name].spans or [None]), tables[name].lost_count
    return recovery.gather(day, replay, account, joined, report)


def _note_lost_tables(hour: IntervalCommit, account: ReplayStats) -> None:
    """Its log went with its folder, and some of its tables were to go straight to the HDB."""
    for name in hour.account.spans.keys() - hour.news.keys():
        if row_count := row_count_in(hour.account.spans_of(name)):
            account.lost[name] += row_count
            message = f"it is gone, and with it {row_count:,} rows of {name}, which is not an intraday table"
            account.note([Finding(FindingKind.SHORT, hour.log.name, 0, 0, message, name)])


def must_replay(hour: IntervalCommit, reason: str) -> RetickError:
    return RetickError(
        f"{hour.log.name} must be replayed again, because {reason}, but it is no longer with the logs as it "
        "was committed. Put it back. The intraday data is kept: if the logs as they are now hold all its "
        "rows, remove that date's intraday folder."
    )
