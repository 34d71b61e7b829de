"""What intraday mode notes with each log that it commits, so that the day can be merged from disk."""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from hdb.format.manifest import SourceLog
from hdb.intraday.manifest import IntradayManifest
from logrecovery.replay.day_logs import DayLogs, Log
from logrecovery.replay.kept_rows import KeptRows
from logrecovery.replay.stats import ReplayStats
from logrecovery.sort.column_stats import ColumnStats
from tickcore.coerce.schema_changes import of_day, retyped
from tickcore.log.names import LogName, parse_name
from tickcore.log.sequences import UNNAMED, all_spans, is_within, overlaps
from tickcore.q.qtypes import date_name
from tickcore.q.schema import Schema, TableSchema, schema_from_json, schema_to_json
from tickcore.system.versioned_json import StoredFormat

_FORMAT = StoredFormat("intraday commit", 2)


@dataclass
class IntervalCommit:
    """`settings` are the parameters that decide which rows were saved, and `schema` is as logged.
    `column_stats` has, for each table with rows, the kinds of its untyped values, and in version 1 its new
    symbols. `firsts` says where those are now: see the module of that name.
    `has_other_tables`: it also has rows of tables that go straight to the HDB.
    """

    settings: dict[str, Any]
    schema: Schema
    stats: ReplayStats
    column_stats: dict[str, ColumnStats]
    has_other_tables: bool
    kept_aside: list[str]
    firsts: dict[str, dict[str, tuple[int, int]]]

    @property
    def log(self) -> SourceLog:
        return self.stats.logs[0]

    @property
    def is_numbered(self) -> bool:
        """Whether its log had a sidecar, which says what columns and rows it held."""
        return all(map(self.stats.spans_of, self.stats.spans)) and bool(self.stats.spans)

    def to_json(self) -> dict[str, Any]:
        return _FORMAT.stamp(
            {
                "settings": self.settings,
                "schema": schema_to_json(self.schema),
                "account": self.stats.to_json(),
                "news": {name: column_stats.to_json() for name, column_stats in self.column_stats.items()},
                "has_more": self.has_other_tables,
                "kept_aside": self.kept_aside,
                "firsts": self.firsts,
            }
        )

    @classmethod
    def from_json(cls, stamped: dict[str, Any]) -> IntervalCommit:
        document = _FORMAT.check(stamped, "the intraday manifest")
        return cls(
            document["settings"],
            schema_from_json(document["schema"]),
            ReplayStats.from_json(document["account"]),
            {name: ColumnStats.from_json(column_stats) for name, column_stats in document["news"].items()},
            document["has_more"],
            document["kept_aside"],
            document.get("firsts", {}),
        )


def committed_intervals(manifest: IntradayManifest) -> list[IntervalCommit]:
    with _FORMAT.parsing("the intraday manifest"):
        return [IntervalCommit.from_json(commit.notes) for commit in manifest.commits]


def kept_in_intraday(directory: Path, date: datetime.date, manifest: IntradayManifest) -> KeptRows:
    stats = ReplayStats()
    for interval in committed_intervals(manifest):
        stats.add(interval.stats)
    here = KeptRows(directory / date_name(date), date, frozenset(manifest.tables), stats)
    # The other tables of its logs are read from those.
    return here.apart_from(stats.spans.keys() - manifest.tables.keys())


def tables_of(intervals: Sequence[IntervalCommit]) -> list[TableSchema]:
    """Each table that has rows, with every column that it has been committed with."""
    names = dict.fromkeys(name for interval in intervals for name in interval.column_stats)
    return [
        of_day([interval.schema[name] for interval in intervals if name in interval.column_stats])
        for name in names
    ]


def uncommitted(intervals: Sequence[IntervalCommit], day: DayLogs) -> list[Log]:
    return [log for log in day.logs if not any(log.is_named_as(interval.log) for interval in intervals)]


def archived(intervals: Sequence[IntervalCommit], day: DayLogs) -> list[IntervalCommit]:
    """Those whose logs are no longer there."""
    return [interval for interval in intervals if not any(log.is_named_as(interval.log) for log in day.logs)]


def is_one_series(intervals: Sequence[IntervalCommit]) -> bool:
    """Logs of different series may be committed in any order, so long as they hold different tables."""
    held = {
        (table, parse_name(interval.log.name).series)
        for interval in intervals
        for table in interval.column_stats
    }
    return len(held) == len({table for table, _ in held})


def why_stale(
    intervals: Sequence[IntervalCommit], day: DayLogs, settings: dict[str, Any], schema: Schema
) -> str | None:
    """Why the committed rows are not the start of what a replay of the logs would now give."""
    sizes = {(log.name, log.history): log.source.size_bytes() for log in day.logs}
    for interval in intervals:
        if interval.settings != settings:
            return "the parameters have changed"
        is_resized = (
            sizes.get((interval.log.name, interval.log.history), interval.log.size_bytes)
            != interval.log.size_bytes
        )
        # A spare's copy of a log has the same rows in other bytes.
        if is_resized and (interval.log.history == UNNAMED or interval.stats.findings):
            return f"{interval.log.name} has changed since it was committed"
        if changed := next(_redefined(interval, schema), None):
            return f"the schema of {changed} has changed"
    for log in uncommitted(intervals, day):
        earlier = [(parse_name(interval.log.name), interval.log.history) for interval in intervals]
        places = [
            _place(x) for x, history in earlier if (x.series, history) == (log.parsed.series, log.history)
        ]
        if log.is_interval and _place(log.parsed) < max(places, default=("", 0)):
            return f"{log.name} came late"
    return None


def _place(name: LogName) -> tuple[str, int]:
    return name.stamp, name.interval or 0


def _redefined(interval: IntervalCommit, schema: Schema) -> Iterator[str]:
    """With a sidecar, columns may come and go, but for `sym`, by which the committed rows are laid out."""
    for name, table in interval.schema.items():
        now = schema.get(name, table)
        is_adaptable = (
            interval.is_numbered and not interval.stats.rejects[name] and table.has_syms == now.has_syms
        )
        if retyped(table, now) if is_adaptable else now != table:
            yield name
    yield from (name for name in +interval.stats.rejects if name in schema and name not in interval.schema)


def first_irreplaceable(intervals: Sequence[IntervalCommit], day: DayLogs) -> IntervalCommit | None:
    """The first whose rows the logs cannot be shown to hold: by its bytes, or by spans and checksums."""
    # Rows in an open log would be served by no tier until it was sealed.
    usable = [
        log for log in day.logs if day.is_ended_by_tickerplant or (log.is_interval and day.is_closed(log))
    ]
    spans, is_sound = all_spans(map(day.spans_of, usable)), cache(Log.is_sound)

    def is_in_numbered_logs(interval: IntervalCommit) -> bool:
        own = {name: interval.stats.spans_of(name) for name in interval.stats.spans}
        holders = (log for log in usable if overlaps(own, day.spans_of(log)))
        return interval.is_numbered and is_within(own, spans) and all(map(is_sound, holders))

    def is_in_its_log(interval: IntervalCommit) -> bool:
        return any(log.is_named_as(interval.log) and log.begins_with(interval.log) for log in day.logs)

    gone_first = [*archived(intervals, day), *intervals]
    return next(
        (
            interval
            for interval in gone_first
            if not (is_in_its_log(interval) or is_in_numbered_logs(interval))
        ),
        None,
    )
