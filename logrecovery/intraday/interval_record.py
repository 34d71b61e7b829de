"""What intraday mode notes with each log that it commits, so that the day can be joined from disk."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from hdb.format.manifest import SourceLog
from hdb.intraday.manifest import IntradayManifest
from logrecovery.replay.discovery import DayLogs, Log
from logrecovery.replay.stats import ReplayStats
from logrecovery.sort.column_stats import ColumnStats
from tickcore.coerce.schema_changes import of_day, retyped
from tickcore.log.names import LogName, parse_name
from tickcore.log.sequences import UNNAMED, all_spans, is_within, overlaps
from tickcore.q.schema import Schema, TableSchema, schema_from_json, schema_to_json
from tickcore.system.versioned_json import StoredFormat

_FORMAT = StoredFormat("intraday commit", 2)


@dataclass
class IntervalCommit:
    """`settings` are the parameters that decide which rows were saved, and `schema` is as logged.
    `news` is what the log added to each table's census. `has_more`: it has rows that only the HDB takes."""

    settings: dict[str, Any]
    schema: Schema
    account: ReplayStats
    news: dict[str, ColumnStats]
    has_more: bool
    kept_aside: list[str]

    @property
    def log(self) -> SourceLog:
        return self.account.logs[0]

    @property
    def is_numbered(self) -> bool:
        """Whether its log had a sidecar, which says what columns and rows it held."""
        return all(map(self.account.spans_of, self.account.spans)) and bool(self.account.spans)

    def to_json(self) -> dict[str, Any]:
        return _FORMAT.stamp(
            {
                **vars(self),
                "schema": schema_to_json(self.schema),
                "account": self.account.to_json(),
                "news": {name: census.to_json() for name, census in self.news.items()},
            }
        )

    @classmethod
    def from_json(cls, stamped: dict[str, Any]) -> IntervalCommit:
        document = _FORMAT.check(stamped, "the intraday manifest")
        return cls(
            document["settings"],
            schema_from_json(document["schema"]),
            ReplayStats.from_json(document["account"]),
            {name: ColumnStats.from_json(census) for name, census in document["news"].items()},
            document["has_more"],
            document["kept_aside"],
        )


def hours_of(manifest: IntradayManifest) -> list[IntervalCommit]:
    with _FORMAT.parsing("the intraday manifest"):
        return [IntervalCommit.from_json(commit.notes) for commit in manifest.commits]


def tables_of(hours: Sequence[IntervalCommit]) -> list[TableSchema]:
    """Each table that has rows, with every column that it has been committed with."""
    names = dict.fromkeys(name for hour in hours for name in hour.news)
    return [of_day([hour.schema[name] for hour in hours if name in hour.news]) for name in names]


def census_of(hours: Sequence[IntervalCommit], table: TableSchema) -> ColumnStats:
    """A column that an hour lacked is null in its rows."""
    census = ColumnStats()
    for hour in filter(lambda hour: table.name in hour.news, hours):
        for column in table.columns:
            if column.name not in hour.schema[table.name].qtypes:
                census.note_nulls(column)
        census.absorb(hour.news[table.name])
    return census


def uncommitted(hours: Sequence[IntervalCommit], day: DayLogs) -> list[Log]:
    return [log for log in day.logs if not any(log.is_named_as(hour.log) for hour in hours)]


def archived(hours: Sequence[IntervalCommit], day: DayLogs) -> list[IntervalCommit]:
    """Those whose logs are no longer there."""
    return [hour for hour in hours if not any(log.is_named_as(hour.log) for log in day.logs)]


def is_one_series(hours: Sequence[IntervalCommit]) -> bool:
    """Logs of different series may be committed in any order, so long as they hold different tables."""
    held = {(table, parse_name(hour.log.name).series) for hour in hours for table in hour.news}
    return len(held) == len({table for table, _ in held})


def why_stale(
    hours: Sequence[IntervalCommit], day: DayLogs, settings: dict[str, Any], schema: Schema
) -> str | None:
    """Why the committed rows are not the start of what a replay of the logs would now give."""
    sizes = {(log.name, log.history): log.source.size_bytes() for log in day.logs}
    for hour in hours:
        if hour.settings != settings:
            return "the parameters have changed"
        is_resized = sizes.get((hour.log.name, hour.log.history), hour.log.size_bytes) != hour.log.size_bytes
        # A spare's copy of a log has the same rows in other bytes.
        if is_resized and (hour.log.history == UNNAMED or hour.account.found):
            return f"{hour.log.name} has changed since it was committed"
        if changed := next(_redefined(hour, schema), None):
            return f"the schema of {changed} has changed"
    for log in uncommitted(hours, day):
        earlier = [(parse_name(hour.log.name), hour.log.history) for hour in hours]
        places = [
            _place(x) for x, history in earlier if (x.series, history) == (log.parsed.series, log.history)
        ]
        if log.is_interval and _place(log.parsed) < max(places, default=("", 0)):
            return f"{log.name} came late"
    return None


def _place(name: LogName) -> tuple[str, int]:
    return name.stamp, name.interval or 0


def _redefined(hour: IntervalCommit, schema: Schema) -> Iterator[str]:
    """With a sidecar, columns may come and go, but for `sym`, by which the committed rows are laid out."""
    for name, table in hour.schema.items():
        now = schema.get(name, table)
        is_adaptable = hour.is_numbered and not hour.account.rejects[name] and table.has_syms == now.has_syms
        if retyped(table, now) if is_adaptable else now != table:
            yield name
    yield from (name for name in +hour.account.rejects if name in schema and name not in hour.schema)


def first_irreplaceable(hours: Sequence[IntervalCommit], day: DayLogs) -> IntervalCommit | None:
    """The first hour whose rows the logs cannot be shown to hold: by its bytes, or by spans and checksums."""
    # Rows in an open log would be served by no tier until it was sealed.
    usable = [log for log in day.logs if day.has_ended(None) or (log.is_interval and day.is_closed(log))]
    spans, is_sound = all_spans(map(day.spans_of, usable)), cache(Log.is_sound)

    def is_in_numbered_logs(hour: IntervalCommit) -> bool:
        own = {name: hour.account.spans_of(name) for name in hour.account.spans}
        holders = (log for log in usable if overlaps(own, day.spans_of(log)))
        return hour.is_numbered and is_within(own, spans) and all(map(is_sound, holders))

    def is_in_its_log(hour: IntervalCommit) -> bool:
        return any(log.is_named_as(hour.log) and log.begins_with(hour.log) for log in day.logs)

    gone_first = [*archived(hours, day), *hours]
    return next((hour for hour in gone_first if not (is_in_its_log(hour) or is_in_numbered_logs(hour))), None)
