"""Joins a day's sym partitions, and what only its logs hold, into the tables that EOD mode would make."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from hdb.intraday_reader import IntradayDay
from logrecovery.census import Census
from logrecovery.days import DayLogs
from logrecovery.domain import Domain
from logrecovery.eod import Recovery
from logrecovery.hours import Hour, archived, census_of, is_in_log_order, schema_of, uncommitted
from logrecovery.publish import Replayed
from logrecovery.report import DayReport
from logrecovery.runs import Chunk
from logrecovery.saving import SortedTable
from tickcore.errors import RetickError
from tickcore.schema import TableSchema
from tickcore.values import Array


class JoinedTable:
    """A table of the intraday directory, read in sym order. Its codes are positions in that date's `sym`."""

    thread_count = 8
    """More than there are cores: hours-old files come from the disk, and each small read waits for it."""

    def __init__(self, stored: IntradayDay, domain: Domain, schema: TableSchema, census: Census) -> None:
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


def join(
    recovery: Recovery,
    day: DayLogs,
    stored: IntradayDay,
    hours: Sequence[Hour],
    scratch: Path,
    report: DayReport,
) -> Replayed:
    """Every interval log has been committed. One is read again only if it has rows for other tables."""
    day.check_for_copies()
    if not is_in_log_order(hours):
        return _replay_all(recovery, day, hours, scratch, report, "several series of logs hold one table")
    domain = Domain(stored.names)
    schema = schema_of(hours) | recovery.schema(day)
    joined: dict[str, SortedTable] = {
        name: JoinedTable(stored, domain, schema[name], census_of(hours, name))
        for name, table in stored.manifest.tables.items()
        if table.row_count
    }
    again = [hour for hour in hours if hour.has_more]
    require_logs(again, day, "it holds tables outside intradayTableList")
    logs = uncommitted([hour for hour in hours if not hour.has_more], day)
    replay, account = recovery.read(logs, schema, scratch, lambda table: table not in joined, report)
    if replay.passed_over & set(uncommitted(hours, day)):
        return _replay_all(recovery, day, hours, scratch, report, "the daily log holds an intraday table too")
    for hour in hours:
        if not hour.has_more:
            account.add(hour.account)
            report.kept_aside += hour.kept_aside
    return recovery.gather(day, replay, account, joined, report)


def _replay_all(
    recovery: Recovery, day: DayLogs, hours: Sequence[Hour], scratch: Path, report: DayReport, reason: str
) -> Replayed:
    require_logs(hours, day, reason)
    report.notes.append(f"The day was replayed from its logs, because {reason}.")
    return recovery.replay_into(day, scratch, report)


def require_logs(hours: Sequence[Hour], day: DayLogs, reason: str) -> None:
    if gone := archived(hours, day):
        raise RetickError(
            f"{gone[0]} must be replayed again, because {reason}, but it is no longer with the logs. "
            "Put it back. The intraday data is kept."
        )
