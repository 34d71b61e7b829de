"""Where a subscription begins. No I/O but asking which daily logs exist."""

import datetime
from collections.abc import Collection
from dataclasses import dataclass

from tickcore.errors import DataError, QError
from tickcore.protocol.events import Position, Request, Sequences, Start
from tickcore.protocol.stream import OTHER_LOGS, TRY_AGAIN
from tickcore.q.qtypes import date_name
from tickerplant.core import TickerplantCore
from tickerplant.logs.log_set import LogPosition


@dataclass(frozen=True)
class StartPosition:
    position: Position
    rewinds: Sequences
    base_tables: list[str]


def days_with_logs(core: TickerplantCore, mark: LogPosition) -> dict[datetime.date, Sequences]:
    return {
        day: {table: starts.get(table, 0) for table in core.schema}
        for day, starts in mark.days.items()
        if day == mark.day or core.log_set.series.daily(day).exists()
    }


def start_position(
    core: TickerplantCore, mark: LogPosition, request: Request, committed: Sequences, wiped: Collection[str]
) -> StartPosition:
    """`wiped` tables get base data afresh, whatever was received or committed."""
    known_tables = dict.fromkeys([*core.schema, *(mark.sequences if request.as_logged else ())])
    tables = request.tables or tuple(known_tables)
    if unknown := [table for table in tables if table not in known_tables]:
        raise DataError(f"there is no table {unknown[0]}. The schema has {', '.join(core.schema)}.")
    resume = request.resume or Position()
    restarted = {table for table in tables if table in wiped and table in core.windows}
    asked = {table: number for table, number in resume.sequences.items() if table in set(tables) - restarted}
    kept = _survivors(core, resume.epoch, asked)
    known = committed | kept | {table: mark.sequences[table] for table in restarted}
    fresh = [table for table in tables if table not in known]
    day, interval, starts = _start(core, mark, request.start if fresh else "now")
    sequences = {table: known.get(table, starts.get(table, 0)) for table in tables}
    _check_range(core, mark, sequences)
    if resume.day and resume.day > mark.day and (request.as_logged or resume.day > core.latest_likely_day()):
        # A promoted spare is still on a day that its primary had ended, or the days have been dated anew.
        day, interval = mark.day, mark.interval
    elif resume.day:
        day, interval = resume.day, resume.interval
    elif len(fresh) < len(tables):
        day, interval = min(day, _day_holding(mark, sequences)), 0
    base_tables = [table for table in tables if table in wiped or (table in fresh and request.start == "now")]
    return StartPosition(
        Position(sequences, core.state_file.epoch, day, interval),
        {table: number for table, number in kept.items() if number < asked[table]},
        [table for table in base_tables if request.base_data and table in core.schema],
    )


def _retry_prefix(core: TickerplantCore) -> str:
    return TRY_AGAIN if core.role == "spare" else ""


def _survivors(core: TickerplantCore, epoch: str | None, sequences: Sequences) -> Sequences:
    kept = core.state_file.survivors(epoch, sequences) if epoch else sequences
    if kept is None:
        raise QError(
            f"{_retry_prefix(core) or OTHER_LOGS}the subscriber's position is from epoch {epoch}, which "
            "these logs never had: they are another tickerplant's, or were started afresh. Subscribe anew."
        )
    return kept


def _check_range(core: TickerplantCore, mark: LogPosition, sequences: Sequences) -> None:
    for table, number in sequences.items():
        if not 0 <= number <= mark.sequences[table]:
            raise QError(
                f"{_retry_prefix(core) if number > 0 else ''}cannot start {table} at row {number}: "
                f"{mark.sequences[table]} rows have been logged."
            )


def _start(core: TickerplantCore, mark: LogPosition, start: Start) -> tuple[datetime.date, int, Sequences]:
    if start == "now":
        return mark.day, mark.interval, mark.sequences
    if isinstance(start, str):
        day = mark.day if start == "today" else min(days_with_logs(core, mark))
    elif start > mark.day:
        raise DataError(f"cannot start at {date_name(start)}: the trading day is {date_name(mark.day)}.")
    else:
        day = min(known for known in mark.days if known >= start)
        if start < day == min(mark.days) and any(mark.days[day].values()):
            raise DataError(f"cannot start at {date_name(start)}: the logs before {date_name(day)} are gone.")
    return day, 0, mark.days[day]


def _day_holding(mark: LogPosition, sequences: Sequences) -> datetime.date:
    """The last day that began at or before all these rows."""
    days = [
        day
        for day, starts in mark.days.items()
        if all(starts.get(table, 0) <= number for table, number in sequences.items())
    ]
    return max(days, default=min(mark.days))
