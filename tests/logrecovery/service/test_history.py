"""A watcher's work follows what has changed, and not the days that it has saved."""

import datetime
import os
import shutil
import sys
import time
from pathlib import Path

import pytest

from logrecovery.replay.find_days import LEAST_CHECKED_DATES, SECONDS_A_CHECKED_DATE
from tests.support.clock import FakeClock
from tests.support.recovery import DAY, m
from tickcore.log.names import daily_name, find_logs
from tickcore.q.qtypes import date_name
from tickcore.system.stamps import stamp_of

MODES = ["eod", "intraday"]
DAY_COUNT = 3 * LEAST_CHECKED_DATES
DATES = [DAY + datetime.timedelta(number) for number in range(100)]


def write_days(site, dates):
    for date in dates:
        site.log(m(1), name=daily_name("sym", date))


def settled_watcher(site, mode, clock=None):
    """The last log is today's, so its day stays open."""
    watcher = site.watcher(clock or FakeClock("2024-01-01T09:00:00Z"), mode=mode, schema_file=site.schema)
    watcher.poll()
    while stamp_of(site.logs, *site.folder.rglob("*")) is None:
        time.sleep(0.01)
    watcher.poll()
    assert not watcher.status()["problems"]
    return watcher


def call_count(work):
    calls = []
    sys.setprofile(lambda *_: calls.append(None))
    try:
        work()
    finally:
        sys.setprofile(None)
    return len(calls)


@pytest.mark.parametrize("mode", MODES)
def test_catching_up_is_linear_and_an_idle_poll_does_not_follow_the_days_saved(site, mode):
    catching_up, idle = [], []
    for day_count in (12, 12, 60):
        shutil.rmtree(site.hdb, ignore_errors=True)
        write_days(site, DATES[:day_count])
        catching_up.append(call_count(lambda: settled_watcher(site, mode)))
        watcher = settled_watcher(site, mode)
        idle.append(call_count(lambda watcher=watcher: [watcher.poll() for _ in range(15)]))
        assert watcher.status()["runs_total"] == 0
    assert site.sizes(date_name(DATES[58])) == [1]
    assert catching_up[2] < 1.4 * 5 * catching_up[1]
    assert idle[2] < 1.2 * idle[1]


@pytest.mark.parametrize("mode", MODES)
def test_a_late_or_restored_log_of_any_old_day_is_saved_at_the_next_poll(site, mode):
    write_days(site, DATES[1:DAY_COUNT])
    watcher = settled_watcher(site, mode)
    write_days(site, DATES[:1])
    for date in DATES[1 : DAY_COUNT - 1]:
        site.log(m(1), m(2), name="restored").rename(site.logs / daily_name("sym", date))
    watcher.poll()
    assert [site.sizes(date_name(x)) for x in DATES[: DAY_COUNT - 1]] == [[1]] + [[1, 2]] * (DAY_COUNT - 2)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("poll_count", "pause_s"), [(3, 0), (1, DAY_COUNT * SECONDS_A_CHECKED_DATE)])
def test_old_days_take_turns_to_show_a_log_that_grew_or_a_lost_partition(site, mode, poll_count, pause_s):
    write_days(site, DATES[:DAY_COUNT])
    clock = FakeClock("2024-01-01T09:00:00Z")
    watcher = settled_watcher(site, mode, clock)
    grown, lost = DATES[: DAY_COUNT - 1 : 2], DATES[1 : DAY_COUNT - 1 : 2]
    for date in grown:
        site.log(m(1), m(2), name=daily_name("sym", date))
    for date in lost:
        shutil.rmtree(site.hdb / date_name(date))
    clock.sleep(pause_s)
    for _ in range(poll_count):
        watcher.poll()
    assert [site.sizes(date_name(date)) for date in grown + lost] == [[1, 2]] * len(grown) + [[1]] * len(lost)


def test_the_index_has_the_logs_that_a_fresh_listing_has_as_folders_change(site):
    finder = site.recovery().finder

    def check():
        indexed = [log.source.name for date in finder.unsettled_dates() for log in finder.day(date).logs]
        assert indexed == [log.source.name for day in finder.dated_days() for log in day.logs]
        assert sorted(map(Path, indexed)) == sorted(find_logs([site.logs]))
        return len(indexed)

    for folder in ("stp2024.01.02", "old/2023", "hdb/2024.01.02/trade", "hidden$"):
        (site.logs / folder).mkdir(parents=True)
    (site.logs / "hdb/2024.01.02/trade/.d").touch()
    for name in ("sym2024.01.02", "sym2024.01.02.gz", "sym2024.01.02.torn", "old/2023/sym2023.05.01"):
        site.log(name=name)
    for name in (
        "stp2024.01.02/trade20240103000001",
        "hdb/2024.01.02/trade/c20240102",
        "hidden$/a2024.01.02",
    ):
        site.log(name=name)
    (site.logs / "sym2024.01.09").symlink_to("sym2024.01.02")
    assert check() == 3
    os.renames(site.logs / "old/2023", site.logs / "older/2023")
    site.log(name="stp2024.01.02/quote20240102000000")
    assert check() == 4
    (site.logs / "sym2024.01.09").unlink()
    (site.logs / "sym2024.01.02").unlink()
    shutil.rmtree(site.logs / "older")
    assert check() == 3


def test_a_path_that_has_just_changed_has_no_stamp_and_then_a_new_one(tmp_path):
    def eventual_stamp():
        while (stamp := stamp_of(tmp_path, tmp_path / "absent")) is None:
            time.sleep(0.01)
        return stamp

    before = eventual_stamp()
    assert eventual_stamp() == before
    (tmp_path / "file").touch()
    assert stamp_of(tmp_path, tmp_path / "absent") != before != eventual_stamp()
