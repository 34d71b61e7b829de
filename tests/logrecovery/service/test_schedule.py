import shutil
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from hdb.write.store import Store
from logrecovery.process import recover_once
from logrecovery.schedule import cron, every
from logrecovery.service.watcher import Watcher
from tests.support.clock import FakeClock
from tests.support.commands import free_port
from tests.support.databases import DAY, save_day, trades
from tests.support.recovery import m
from tickcore.errors import UsageError


def runs(expression, after, count, zone="UTC"):
    schedule, instant, found = cron(expression, ZoneInfo(zone)), datetime.fromisoformat(after), []
    for _ in range(count):
        instant = schedule(instant)
        found.append(instant)
    return found


@pytest.mark.parametrize(
    ("weekdays", "expected"),
    [
        ("1-5", "Mon Tue Wed Thu Fri Mon"),
        ("MON-FRI", "Mon Tue Wed Thu Fri Mon"),
        ("0", "Sun Sun"),
        ("7", "Sun Sun"),
        ("5-7", "Sun Fri Sat Sun"),
        ("fri-mon", "Sun Mon Fri Sat"),
        ("mon-sun", "Sun Mon Tue"),
        ("fri-mon/2", "Sun Fri Sun"),
        ("2-2", "Tue Tue"),
        ("1/2", "Sun Mon Wed Fri Sun"),
        ("*/2", "Sun Tue Thu Sat Sun"),
        ("2,sat", "Tue Sat Tue"),
    ],
)
def test_weekdays_are_numbered_as_in_cron(weekdays, expected):
    found = runs(f"0 1 * * {weekdays}", "2024-01-07T00:00Z", len(expected.split()))
    assert " ".join(f"{run:%a}" for run in found) == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("0 0 1 jan-dec/3 *", "24-04-01 24-07-01 24-10-01 25-01-01"),
        ("0 0 1 feb/5 *", "24-02-01 24-07-01 24-12-01 25-02-01"),
        ("0 0 1 JAN-3 *", "24-02-01 24-03-01 25-01-01"),
        ("0 0 1 */12 *", "25-01-01 26-01-01"),
        ("*/60 */24 * * *", "24-01-08 24-01-09"),
        ("0 0 */2 * mon", "24-01-15 24-01-29 24-02-05"),
        ("0 0 L * *", "24-01-31 24-02-29"),
        ("0 0 29 2 *", "24-02-29 28-02-29"),
        ("@yearly", "25-01-01 26-01-01"),
        ("@annually", "25-01-01 26-01-01"),
        ("@monthly", "24-02-01 24-03-01"),
        ("@weekly", "24-01-14 24-01-21"),
    ],
)
def test_names_steps_and_shorthands_mean_what_they_do_in_cron(expression, expected):
    found = runs(expression, "2024-01-07T00:00Z", len(expected.split()))
    assert " ".join(f"{run:%y-%m-%d}" for run in found) == expected


def test_an_interval_falls_on_its_multiples_and_always_after_now():
    schedule = every(timedelta(seconds=90))
    found = [schedule(datetime.fromisoformat(f"2024-01-02T00:{now}Z")) for now in ("01:29.9", "01:30")]
    assert [f"{run:%M:%S}" for run in found] == ["01:30", "03:00"]


def test_either_day_field_will_do_when_both_are_set():
    assert [run.day for run in runs("0 0 10 * 1", "2024-01-02T00:00Z", 3)] == [8, 10, 15]


@pytest.mark.parametrize(
    ("expression", "after", "expected"),
    [
        ("30 2 * * *", "2024-03-09T00:00Z", ["09 07:30", "10 07:30", "11 06:30"]),
        ("30 1 * * *", "2020-10-31T00:00Z", ["31 05:30", "01 05:30", "02 06:30"]),
        ("10 17 * * *", "2020-10-31T21:10:01Z", ["01 22:10", "02 22:10", "03 22:10"]),
    ],
)
def test_a_daily_time_runs_once_a_day_when_the_clocks_change(expression, after, expected):
    assert [f"{run:%d %H:%M}" for run in runs(expression, after, 3, "America/New_York")] == expected


@pytest.mark.parametrize(
    "expression",
    ["daily", "0 0 * *", "61 0 * * *", "0 0 * * 8", "0 0 30 2 *", "0 0 0 * * *", "@reboot", "0 0 1 janx *"],
)
def test_a_bad_expression_is_refused(site, expression):
    with pytest.raises(UsageError, match="not a cron expression"):
        site.parameters(schedule=expression)


def nightly(site, clock, **values):
    return Watcher(site.parameters(schedule="30 0 * * *", timezone="America/New_York", **values), clock)


def saved_days(site):
    return [date.day for date in Store(site.hdb).dates()]


def test_a_day_is_recovered_at_the_scheduled_time_in_the_zone(site):
    site.log(m(1))
    clock = FakeClock("2024-01-02T20:00Z")
    watcher = nightly(site, clock)
    for instant, expected in [("02T20:00", []), ("03T00:31", []), ("03T05:29", []), ("03T05:30", [2])]:
        clock.set(f"2024-01-{instant}Z")
        watcher.tick()
        assert saved_days(site) == expected, instant
    assert watcher.status()["next_run"] == "2024-01-04T05:30:00+00:00"


def test_missed_and_half_written_days_are_recovered_and_anothers_partition_is_left_alone(site):
    for day in (2, 3, 4, 5):
        site.log(m(day), name=f"sym2024.01.0{day}")
    site.schema.write_text(site.schema.read_text().splitlines()[0])
    for day in (2, 3):
        save_day(site.hdb, DAY.replace(day=day), {"trade": trades("Z", first=99)})
    shutil.rmtree(site.hdb / "retick$")
    (site.hdb / "2024.01.03" / "trade" / "price").unlink()
    watcher = nightly(site, FakeClock("2024-01-05T12:00Z"))
    watcher.tick()
    assert [site.sizes(f"2024.01.0{day}") for day in saved_days(site)] == [[99], [3], [4]]
    watcher.poll()
    assert watcher.status()["runs_total"] == 2


def test_a_clock_that_jumps_back_does_not_put_the_next_run_off(site):
    clock = FakeClock("2030-01-01T12:00Z")
    watcher = nightly(site, clock)
    watcher.tick()
    site.log(m(1))
    for instant in ("2024-01-02T12:00Z", "2024-01-03T05:30Z"):
        clock.set(instant)
        watcher.tick()
    assert saved_days(site) == [DAY.day]


def test_a_failing_day_is_mailed_each_night_and_does_not_stop_later_days(site, mailbox):
    (site.logs / "sym2024.01.02").write_bytes(b"this is not a log at all")
    site.log(m(3), name="sym2024.01.03")
    clock = FakeClock("2024-01-04T12:00Z")
    watcher = nightly(site, clock, error_email_list="oncall@example.com", **mailbox.parameters)
    watcher.tick()
    assert saved_days(site) == [3]
    assert "2024.01.02 FAILED" in watcher.status()["problems"][0]
    clock.set("2024-01-05T05:30Z")
    watcher.tick()
    assert len(mailbox.mails) == 2


def test_a_run_from_cron_takes_only_ended_days_that_the_hdb_lacks(site):
    site.our_log("sym2024.01.02", {"trade": trades("A")})
    site.our_log("sym2024.01.03", {"trade": trades("B")}, seal=False)
    first, second = (recover_once(site.parameters()) for _ in range(2))
    assert (first.exit_code, second.exit_code, second.report.days) == (0, 0, [])
    assert saved_days(site) == [2]


def test_a_log_folder_that_is_missing_is_a_problem_until_it_appears(site):
    watcher = site.watcher(log_directory=site.folder / "lgos")
    watcher.poll()
    assert "check logDirectory" in watcher.status()["problems"][0]
    (site.folder / "lgos").mkdir()
    assert watcher.status()["problems"] == []


def test_mail_that_does_not_go_is_a_problem_in_the_status(site):
    site.log(m(1))
    mail = {"email_list": "desk@example.com", "smtp_host": "127.0.0.1", "smtp_port": free_port()}
    watcher = nightly(site, FakeClock("2024-01-04T12:00Z"), **mail)
    watcher.tick()
    assert "Mail through" in watcher.status()["problems"][0]
