"""Rolls and day ends, on a core with no sockets and a clock that the test sets."""

import datetime
import time

import pytest

from tests.support.clock import FakeClock
from tests.support.tickerplant import tickerplant_parameters
from tickcore.protocol.events import DayEnd
from tickerplant.core import TickerplantCore

NEW_YORK = "America/New_York"


def roll_overs(folder, start, hours, step_s=600, **parameters):
    """When the logs rolled over, to the step, and the name of what it ended."""
    clock, seen = FakeClock(start), []
    with TickerplantCore(tickerplant_parameters(folder, **parameters), clock=clock) as tp:
        for _ in range(round(hours * 3600 / step_s)):
            clock.sleep(step_s)
            if boundary := tp.due():
                ended = f"{boundary.day}" if isinstance(boundary, DayEnd) else f"_{boundary.interval - 1}"
                now = datetime.datetime.fromtimestamp(clock.now_ns() // 10**9, datetime.UTC)
                seen.append((f"{now:%m-%d %H:%M:%S}", ended))
                tp.roll_over(boundary)
    return seen


@pytest.mark.parametrize(
    ("eod_time", "start", "expected"),
    [
        ("17:10", "2020-10-31T21:20Z", ("11-01 22:10:00", "2020-11-01")),
        ("17:10", "2020-03-07T22:20Z", ("03-08 21:10:00", "2020-03-08")),
        ("01:30", "2020-11-01T00:00Z", ("11-01 05:30:00", "2020-11-01")),
        ("02:30", "2020-11-01T00:00Z", ("11-01 07:30:00", "2020-11-01")),
        ("01:30", "2020-03-08T00:00Z", ("03-08 06:30:00", "2020-03-08")),
        ("02:30", "2020-03-08T00:00Z", ("03-08 07:30:00", "2020-03-08")),
        ("00:00", "2020-11-01T12:00Z", ("11-02 05:00:00", "2020-11-01")),
    ],
)
def test_the_day_ends_once_when_the_clocks_change(tmp_path, eod_time, start, expected):
    assert roll_overs(tmp_path, start, 26, eod_time=eod_time, timezone=NEW_YORK) == [expected]


@pytest.mark.parametrize("host_zone", ["UTC", "Asia/Tokyo", "America/Los_Angeles"])
def test_the_zone_of_the_host_changes_nothing(tmp_path, monkeypatch, host_zone):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", host_zone)
        time.tzset()
        seen = roll_overs(tmp_path, "2024-01-02T20:00Z", 12, eod_time="18:00", timezone=NEW_YORK)
    time.tzset()
    assert seen == [("01-02 23:00:00", "2024-01-02")]


def test_a_day_end_between_rolls_closes_a_short_interval(tmp_path):
    seen = roll_overs(tmp_path, "2024-01-02T16:59Z", 1.1, 1, eod_time="17:10:42", intraday_tables=["trade"])
    assert seen == [("01-02 17:00:00", "_0"), ("01-02 17:10:42", "2024-01-02"), ("01-02 18:00:00", "_0")]


def test_the_repeated_hour_gets_a_log_of_its_own(tmp_path):
    seen = roll_overs(tmp_path, "2020-11-01T04:00Z", 25, timezone=NEW_YORK, intraday_tables=["ALL_TABLES"])
    assert [ended for _, ended in seen] == [*(f"_{number}" for number in range(24)), "2020-11-01"]


@pytest.mark.parametrize(("offset", "times"), [(5, ["09:05:00", "09:35:00"]), (-5, ["09:25:00", "09:55:00"])])
def test_rolls_are_shifted_by_the_offset(tmp_path, offset, times):
    parameters = {"intraday_tables": ["trade"], "intraday_freq": 30, "eoi_offset": offset}
    assert [when[6:] for when, _ in roll_overs(tmp_path, "2024-01-02T09:00Z", 1, 60, **parameters)] == times


def test_a_clock_that_jumps_ends_the_old_day_once_and_reopens_none(tmp_path):
    clock = FakeClock()
    with TickerplantCore(tickerplant_parameters(tmp_path), clock=clock) as tp:
        clock.set("2024-01-05T00:00:02Z")
        tp.roll_over(tp.due())
        assert tp.due() is None
        clock.set("2024-01-04T23:59:57Z")
        assert tp.due() is None
    with TickerplantCore(tickerplant_parameters(tmp_path), clock=clock) as tp:
        assert tp.open_day() == datetime.date(2024, 1, 5)
    assert sorted(log.name for log in (tmp_path / "logs").glob("sym*")) == ["sym2024.01.02", "sym2024.01.05"]
