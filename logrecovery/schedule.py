"""When a recovery process next runs: at intervals, or by a cron expression, which cronsim reads."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import TypeAlias
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

Schedule: TypeAlias = Callable[[datetime], datetime]
"""Gives the first run after an instant."""

_EPOCH = datetime.fromtimestamp(0, UTC)
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")


def every(interval: timedelta) -> Schedule:
    return lambda now: _EPOCH + ((now - _EPOCH) // interval + 1) * interval


def cron(expression: str, zone: ZoneInfo) -> Schedule:
    """Raises ValueError for a bad expression.

    It is matched against the wall clock, so a time that the clocks skip still runs that day, and a time that
    they repeat runs once.
    """
    expression = expression.strip().lower()
    fields = _SHORTHANDS.get(expression, expression).split()
    if len(fields) != 5:
        raise ValueError(
            'it needs five fields: minute, hour, day, month and weekday, as in "30 0 * * 2-6"; '
            f"or it is one of {', '.join(_SHORTHANDS)}"
        )
    expression = " ".join([*fields[:4], ",".join(map(_unwrapped, fields[4].split(",")))])
    try:
        if next(CronSim(expression, _EPOCH), None) is None:
            raise ValueError("no date matches it")
    except CronSimError as error:
        raise ValueError(str(error).lower()) from None

    def next_run(now: datetime) -> datetime:
        walls = CronSim(expression, now.astimezone(zone).replace(tzinfo=UTC))
        runs = (wall.replace(tzinfo=zone, fold=0).astimezone(UTC) for wall in walls)
        return next(run for run in runs if run > now)

    return next_run


def _unwrapped(weekdays: str) -> str:
    """A range that passes the end of the week, such as fri-mon, as a list. cronsim refuses such a range."""
    numbered = re.sub("|".join(_WEEKDAYS), lambda name: str(_WEEKDAYS.index(name[0])), weekdays)
    found = re.fullmatch(r"([0-7])-([0-7])(?:/([1-7]))?", numbered)
    if not found or found[1] <= found[2]:
        return weekdays
    return ",".join(str(day % 7) for day in range(int(found[1]), int(found[2]) + 8, int(found[3] or 1)))
