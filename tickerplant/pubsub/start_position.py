"""Where a subscription begins. No I/O but asking which daily logs exist."""

import datetime
from collections.abc import Collection
from dataclasses import dataclass

from tickcore.errors import DataError, OtherLogsError, QError, SpareBehindError
from tickcore.protocol.events import Position, Request, Sequences, Start
from tickcore.q.qtypes import date_name
from tickerplant.core import TickerplantCore
from tickerplant.logs.log_set import LogPosition


@dataclass(frozen=True)
class StartPosition:
    position: Position
    rewinds: Sequences
    base_tables: list[str]


def days_with_logs(core: TickerplantCore, log_end: LogPosition) -> dict[datetime.date, Sequences]:
    return {
        day: {table: starts.get(table, 0) for table in core.schema}
        for day, starts in log_end.days.items()
        if day == log_end.day or core.log_series.daily(day).exists()
    }


def start_position(
    core: TickerplantCore,
    log_end: LogPosition,
    request: Request,
    committed: Sequences,
    wiped: Collection[str],
) -> StartPosition:
    """`wiped` tables get base data afresh, whatever was received or committed."""
    known_tables = dict.fromkeys([*core.schema, *(log_end.sequences if request.as_logged else ())])
    tables = request.tables or tuple(known_tables)
    if unknown := [table for table in tables if table not in known_tables]:
        raise DataError(f"there is no table {unknown[0]}. The schema has {', '.join(core.schema)}.")
    resume = request.resume or Position()
    restarted = {table for table in tables if table in wiped and _is_window(core, table)}
    asked = {table: number for table, number in resume.sequences.items() if table in set(tables) - restarted}
    kept = _survivors(core, resume.epoch, asked)
    known = committed | kept | {table: log_end.sequences[table] for table in restarted}
    fresh = [table for table in tables if table not in known]
    day, interval, starts = _start(core, log_end, request.start if fresh else "now")
    sequences = {table: known.get(table, starts.get(table, 0)) for table in tables}
    _check_range(core, log_end, sequences)
    if (
        resume.day
        and resume.day > log_end.day
        and (request.as_logged or resume.day > core.latest_likely_day())
    ):
        # A promoted spare is still on a day that its primary had ended, or the days have been dated anew.
        day, interval = log_end.day, log_end.interval
    elif resume.day:
        day, interval = resume.day, resume.interval
    elif len(fresh) < len(tables):
        day, interval = min(day, _day_holding(log_end, sequences)), 0
    base_tables = [table for table in tables if table in wiped or (table in fresh and request.start == "now")]
    return StartPosition(
        Position(sequences, core.state.epoch, day, interval),
        {table: number for table, number in kept.items() if number < asked[table]},
        [table for table in base_tables if request.base_data and table in core.schema],
    )


def _is_window(core: TickerplantCore, table: str) -> bool:
    return table in core.schema and core.schema[table].key_count > 0


def _survivors(core: TickerplantCore, epoch: str | None, sequences: Sequences) -> Sequences:
    kept = core.state.survivors(epoch, sequences) if epoch else sequences
    if kept is None:
        raise (SpareBehindError if core.role == "spare" else OtherLogsError)(
            f"the subscriber's position is from epoch {epoch}, which "
            "these logs never had: they are another tickerplant's, or were started afresh. Subscribe anew."
        )
    return kept


def _check_range(core: TickerplantCore, log_end: LogPosition, sequences: Sequences) -> None:
    for table, number in sequences.items():
        if not 0 <= number <= log_end.sequences[table]:
            raise (SpareBehindError if core.role == "spare" and number > 0 else QError)(
                f"cannot start {table} at row {number}: {log_end.sequences[table]} rows have been logged."
            )


def _start(core: TickerplantCore, log_end: LogPosition, start: Start) -> tuple[datetime.date, int, Sequences]:
    if start == "now":
        return log_end.day, log_end.interval, log_end.sequences
    if isinstance(start, str):
        day = log_end.day if start == "today" else min(days_with_logs(core, log_end))
    elif start > log_end.day:
        raise DataError(f"cannot start at {date_name(start)}: the trading day is {date_name(log_end.day)}.")
    else:
        day = min(known for known in log_end.days if known >= start)
        if start < day == min(log_end.days) and any(log_end.days[day].values()):
            raise DataError(f"cannot start at {date_name(start)}: the logs before {date_name(day)} are gone.")
    return day, 0, log_end.days[day]


def _day_holding(log_end: LogPosition, sequences: Sequences) -> datetime.date:
    """The last day that began at or before all these rows."""
    days = [
        day
        for day, starts in log_end.days.items()
        if all(starts.get(table, 0) <= number for table, number in sequences.items())
    ]
    return max(days, default=min(log_end.days))
