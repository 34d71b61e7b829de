import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from threading import Event, Lock

import psutil
import pytest

from hdb.write.partition_swap import hold_lock
from logrecovery.backfill.planner import Backfill
from logrecovery.backfill.workers import ClusterWorkers, LocalWorkers, WorkerBug
from logrecovery.progress import no_bar
from logrecovery.replay.day_logs import DayLogs
from tests.support.commands import RETICK, free_port, has_ended, is_listening, retick, wait_until
from tests.support.recovery import Site, m, quote, record
from tickcore.errors import PeerError
from tickcore.q.values import Table, symbols
from tickcore.system.fs import DISK

DATES = [f"2024.01.{day:02}" for day in range(1, 9)]


@pytest.fixture
def site(tmp_path):
    """The first day is the slowest, and every day has symbols of its own."""
    site = Site(tmp_path)
    for number, date in enumerate(DATES):
        trades = [m(size, f"S{(size * 7 + number) % 5}{number}") for size in range(20)]
        site.log(*trades * (1 if number else 5000), quote(1, f"Q{number}"), name=f"sym{date}")
    return site


def backfill(site, *flags, expect=0):
    done = retick("backfill", *site.arguments()[1:], "--json", *flags, expect=expect)
    return json.loads(done.stdout)


def test_the_hdb_is_the_one_that_recovering_each_day_in_turn_makes(site):
    report = backfill(site, "--workers", 3)
    assert [day["date"] for day in report["days"]] == DATES
    assert site.files() == site.afresh()
    assert not (site.hdb / "retick$/backfill").exists()


def test_tables_that_come_and_change_leave_the_same_empty_copies_as_in_turn(tmp_path):
    site = Site(tmp_path)
    shapes = [["sym"], None, None, ["sym", "more"], None, ["sym", "other"]]
    for date, columns in zip(DATES, shapes, strict=False):
        late = [record("late", Table({name: symbols([date]) for name in columns}))] if columns else []
        site.log(record("early", Table({"sym": symbols([date])})), *late, name=f"sym{date}")
    retick("backfill", site.logs, "--hdb", site.hdb, "--workers", 3)
    assert list(site.table("late", DATES[4]).columns) == ["sym", "more"]
    assert site.files() == site.afresh(schema_file=None)


def test_finished_days_and_days_that_have_not_ended_are_skipped(site):
    site.log(m(1), name="sym2200.01.01")
    first = backfill(site, "--from", "2024-01-02", "--to", "2024.01.07")
    second = backfill(site)
    assert [day["date"] for day in first["days"]] == second["skipped"] == DATES[1:-1]
    assert [day["date"] for day in second["days"]] == [DATES[0], DATES[-1]]
    assert second["notEnded"] == ["2200.01.01"]


def test_a_failed_day_is_reported_and_the_rest_go_on(site):
    (site.logs / "sym2024.01.03").write_bytes(b"not a log at all")
    report = backfill(site, expect=1)
    assert [day["date"] for day in report["days"] if day["error"]] == ["2024.01.03"]
    assert site.files() == site.afresh()


def test_a_range_with_no_logs_is_an_error(site):
    assert "no logs" in retick("backfill", *site.arguments()[1:], "--from", "2030.01.01", expect=1).stderr


@pytest.mark.parametrize(
    ("death", "said"),
    [
        ((signal.raise_signal, signal.SIGKILL), "died. If they ran out of memory"),
        ((signal.raise_signal, signal.SIGTERM), r"died, the last of signal 15 \(Terminated\).$"),
        ((os._exit, 7), "died, the last with exit code 7.$"),
    ],
)
def test_a_call_that_ends_every_worker_fails_alone_and_only_a_kill_is_blamed_on_memory(death, said):
    with closing(LocalWorkers(1)) as workers:
        with pytest.raises(PeerError, match=f"every worker that tried it {said}"):
            workers.call(*death)
        assert workers.call(abs, -2) == 2


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ((json.loads, None), "TypeError: the JSON object must be"),
        ((exec, "raise EOFError('early')"), "EOFError: early"),
        ((Lock,), "TypeError: cannot pickle"),
    ],
)
def test_a_workers_exception_is_a_bug_with_a_traceback_and_costs_no_worker(call, said, caplog):
    with closing(LocalWorkers(1)) as workers:
        pid = workers.call(os.getpid)
        with pytest.raises(WorkerBug, match=f"a worker raised {said}"):
            workers.call(*call)
        assert workers.call(os.getpid) == pid
    (logged,) = caplog.messages
    assert "Traceback (most recent call last)" in logged
    assert said in logged


def test_a_workers_memory_error_is_no_bug():
    with closing(LocalWorkers(1)) as workers, pytest.raises(MemoryError):
        workers.call(exec, "raise MemoryError")


class BuggyOnOneDay(LocalWorkers):
    def call(self, function, parameters, subject, *more):
        is_hit = isinstance(subject, DayLogs) and subject.date.day == 3
        return super().call(function, parameters, subject, *([None] if is_hit else more))


def test_a_workers_bug_fails_its_day_and_the_rest_go_on(site, caplog):
    recovery = site.recovery()
    report = Backfill(recovery, recovery.finder.dated_days()[1:4], BuggyOnOneDay(1)).run(no_bar)
    assert [day.is_written for day in report.days] == [True, False, True]
    assert report.days[1].error.startswith("replay: a worker raised TypeError")
    assert "in _replay" in caplog.text


@contextmanager
def started(*arguments, **options):
    process = psutil.Popen(list(map(str, arguments)), stderr=subprocess.DEVNULL, **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            process.kill()
        process.wait()


def kill_one_in_mid_day(site, flags, workers_of):
    """Holding the lock on swaps stops a worker once it has used up its runs to write the first day."""
    lock = site.hdb / "retick$/locks/publish"

    def waiting(command):
        return [each for each in workers_of(command) if str(lock) in [f.path for f in each.open_files()]]

    with ExitStack() as stack:
        with hold_lock(DISK, site.hdb, "publish"):
            command = stack.enter_context(started(RETICK, "backfill", *site.arguments()[1:], *flags))
            wait_until(lambda: waiting(command), "a worker to reach the lock")[0].kill()
        assert command.wait(120) == 0
    assert site.files() == site.afresh()


def test_a_killed_local_worker_changes_nothing(site):
    kill_one_in_mid_day(site, ["--workers", 2], lambda command: command.children())


def test_a_dask_cluster_that_loses_a_worker_makes_the_same_hdb(site, tmp_path):
    dask, port = Path(sys.executable).with_name("dask"), free_port()
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    address = f"tcp://127.0.0.1:{port}"
    worker = [dask, "worker", address, *common, "--no-nanny", "--nthreads", 1, "--local-directory", tmp_path]
    with (
        started(dask, "scheduler", *common, "--port", port),
        started(*worker) as one,
        started(*worker) as two,
    ):
        wait_until(lambda: is_listening(port), "the scheduler")
        kill_one_in_mid_day(site, ["--scheduler", address], lambda _: [one, two])


def test_a_dask_workers_exception_is_a_bug_with_a_traceback(caplog):
    from distributed import LocalCluster

    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster,
        closing(ClusterWorkers(cluster.scheduler_address)) as workers,
        pytest.raises(WorkerBug, match="a worker raised TypeError"),
    ):
        workers.call(json.loads, None)
    assert "in loads" in caplog.text


def test_a_cluster_that_loses_its_last_worker_fails_the_days_left_and_frees_the_lock(
    site, tmp_path, monkeypatch, caplog
):
    from distributed import LocalCluster

    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with LocalCluster(n_workers=0, **local) as cluster:
        address, dask = cluster.scheduler_address, Path(sys.executable).with_name("dask")
        flags = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--no-nanny"]
        with started(dask, "worker", address, *flags, "--nthreads", 1, "--local-directory", tmp_path):
            workers = ClusterWorkers(address)
        monkeypatch.setattr("logrecovery.backfill.workers.CLUSTER_WAIT_S", 0.1)
        recovery = site.recovery()
        report = Backfill(recovery, recovery.finder.dated_days(), workers).run(no_bar)
    assert ["has had no workers for 0.1 s" in day.error for day in report.days] == [True] * len(DATES)
    assert caplog.text.count("no worker is left") == 1
    backfill(site, "--workers", 1, "--to", DATES[0])


class StuckOnOneDay:
    """Runs calls in this process. The second day's replay lasts until the workers are closed."""

    count = 2

    def __init__(self):
        self.closed, self.later_day_replayed = Event(), Event()

    def call(self, function, parameters, subject, *more):
        date = subject.date.day if isinstance(subject, DayLogs) else None
        if date == 2:
            self.closed.wait()
        if self.closed.is_set():
            raise PeerError("the workers were stopped.")
        result = function(parameters, subject, *more)
        if date == 3:
            self.later_day_replayed.set()
        return result

    def close(self):
        self.closed.set()


def test_after_ctrl_c_a_second_run_still_makes_the_same_hdb(site):
    workers, recovery = StuckOnOneDay(), site.recovery()

    def interrupt(_):
        workers.later_day_replayed.wait()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Backfill(recovery, recovery.finder.requested_days(), workers).run(lambda *_: nullcontext(interrupt))
    backfill(site)
    assert site.files() == site.afresh()


def test_workers_do_not_outlive_a_killed_backfill(site):
    lock = str(site.hdb / "retick$/locks" / DATES[0])
    with (
        site.recovery().store.stage(site.recovery().finder.requested_days()[0].date),
        started(RETICK, "backfill", *site.arguments()[1:], "--workers", 1) as command,
    ):
        (worker,) = wait_until(
            lambda: [each for each in command.children() if lock in [f.path for f in each.open_files()]],
            "a worker to reach the lock",
        )
        command.kill()
        wait_until(lambda: has_ended(worker), "the worker to end")
