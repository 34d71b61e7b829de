"""When trading days and log intervals end. Instants are nanoseconds since 1970 UTC."""

import datetime
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from tickcore.q.qtypes import DAY_NS

_DAY = datetime.timedelta(days=1)
_UNIX_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def _ns(length: datetime.timedelta) -> int:
    return length // datetime.timedelta(microseconds=1) * 1000


@dataclass(frozen=True)
class Calendar:
    zone: ZoneInfo
    eod_time: datetime.timedelta
    interval: datetime.timedelta
    interval_offset: datetime.timedelta

    def day_end_ns(self, day: datetime.date) -> int:
        """A trading day is named for the local date of its last instant, so 00:00 means 24:00."""
        return self._instant_ns(day, self.eod_time or _DAY)

    def day_at(self, instant_ns: int) -> datetime.date:
        day = self._local(instant_ns).date() - _DAY
        while self.day_end_ns(day) <= instant_ns:
            day += _DAY
        return day

    def interval_end_ns(self, opened_ns: int) -> int:
        """Intervals count elapsed time from local midnight, so an hourly log is an hour long on any day."""
        shifted_ns = opened_ns - _ns(self.interval_offset)
        day = self._local(shifted_ns).date()
        midnight_ns = self._instant_ns(day, datetime.timedelta())
        step_ns = _ns(self.interval)
        end_ns = shifted_ns + step_ns - (shifted_ns - midnight_ns) % step_ns
        return min(end_ns, self._instant_ns(day, _DAY)) + _ns(self.interval_offset)

    def time_of_day_ns(self, instant_ns: int) -> int:
        """What the clock on the wall shows."""
        offset = self._local(instant_ns).utcoffset()
        return (instant_ns + _ns(offset or datetime.timedelta())) % DAY_NS

    def _local(self, instant_ns: int) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(instant_ns // 10**9, self.zone)

    def _instant_ns(self, day: datetime.date, time: datetime.timedelta) -> int:
        """A time that happens twice means the first. One that the clocks skip comes that much later."""
        return _ns(datetime.datetime.combine(day, datetime.time(), self.zone) + time - _UNIX_EPOCH)
