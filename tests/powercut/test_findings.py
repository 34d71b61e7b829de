"""Faults that lost data or stopped a restart. Each is met here by design, where a seed meets it by luck."""

import errno
from contextlib import suppress
from random import Random

import pytest

from hdb.format.sym_file import extend_domain, read_names
from hdb.intraday.writer import clear_intraday
from tests.powercut.disk import Stopped
from tests.powercut.histories import history, tables_in
from tests.powercut.machine import running, unlisted_parameters
from tests.powercut.tickerplant import SCHEMA_TEXT, records_in
from tests.powercut.trial import failing_at, mounted
from tests.support.clock import FakeClock
from tests.support.databases import files_of, read_table, save_hour, trades
from tests.support.logs import SCHEMA, columns, m, replay, upd
from tests.support.recovery import DAILY, DAY, QUOTE
from tickcore.client.publisher import Publisher
from tickcore.ipc.frames import call_of
from tickcore.log.sidecar import read_sidecar
from tickcore.log.write.writer import LogWriter
from tickcore.q.values import long, symbol
from tickerplant.core import TickerplantCore

ZEROS = [0] * 100


def append(writer, sizes):
    writer.append(upd(columns(*sizes)), 1, {"trade": len(sizes)})


def sizes_after_restart(disk, log):
    """The log must then be whole, for q as for us."""
    LogWriter(log, SCHEMA, fs=disk).seal()
    found = replay(log)
    assert (found.findings, records_in(log.read_bytes())[1]) == ([], 0)
    return found.sizes


def test_unsynced_rows_come_back_up_to_the_first_hole_and_never_as_zeros():
    counts = set()
    for disk, folder in mounted(40):
        writer = LogWriter(folder / "log", SCHEMA, fs=disk)
        for first in 1, 101, 201:
            append(writer, range(first, first + 100))
        disk.restart()
        sizes = sizes_after_restart(disk, folder / "log")
        assert sizes == list(range(1, len(sizes) + 1))
        counts.add(len(sizes))
    assert counts >= {0, 300}


@pytest.mark.parametrize("sizes", [[0], ZEROS])
def test_synced_rows_that_end_in_zeros_are_not_taken_for_torn(sizes):
    for disk, folder in mounted(30):
        writer = LogWriter(folder / "log", SCHEMA, fs=disk)
        append(writer, sizes)
        writer.sync()
        append(writer, [7])
        disk.restart()
        assert sizes_after_restart(disk, folder / "log") in (sizes, [*sizes, 7])


def test_a_kill_costs_no_unsynced_row_of_zeros():
    for disk, folder in mounted(1):
        append(LogWriter(folder / "log", SCHEMA, fs=disk), ZEROS)
        disk.revive()
        assert sizes_after_restart(disk, folder / "log") == ZEROS


def test_rows_whose_sync_failed_are_written_again_before_a_restart_counts_them():
    for disk, folder in mounted(10):
        writer = LogWriter(folder / "log", SCHEMA, fs=disk)
        append(writer, [1])
        disk.fate = failing_at("sync", errno.EIO)
        with pytest.raises(OSError, match="Input/output"):
            writer.sync()
        disk.revive()
        assert LogWriter(folder / "log", SCHEMA, fs=disk).ends == {"trade": 1}
        disk.restart()
        assert sizes_after_restart(disk, folder / "log") == [1]


def test_part_of_a_failed_write_never_comes_back_in_a_sealed_log():
    for disk, folder in mounted(30):
        writer = LogWriter(folder / "log", SCHEMA, fs=disk)
        disk.fate = failing_at("write", errno.ENOSPC)
        with pytest.raises(OSError, match="No space"):
            writer.append(m(1), 1, {"trade": 1})
        writer.seal()
        disk.restart()
        assert replay(folder / "log").findings == []


def test_a_refused_update_is_kept_once_flushed_and_stays_clear_of_earlier_torn_ones(tmp_path):
    for disk, folder in mounted(6):
        parameters = unlisted_parameters(tmp_path, SCHEMA_TEXT, log_directory=folder)
        for number in 1, 2:
            with running(parameters, disk, FakeClock(), Random(0)) as machine:
                feed = Publisher(machine.connect())
                feed.client.send(call_of(".u.upd", symbol("unknown"), long(number)))
                assert feed.flush() == 1
                feed.client.send(call_of(".u.upd", symbol("unknown"), long(0)))
                feed.describe()
            disk.restart()
        logs = [path.read_bytes() for path in folder.glob("retick$/*.rejects")]
        assert {record[-1].value for data in logs for record in records_in(data)[0]} >= {1, 2}


def test_a_restart_with_a_new_schema_never_leaves_a_log_without_its_sidecar(tmp_path):
    for disk, folder in mounted(1):
        TickerplantCore(
            unlisted_parameters(tmp_path, SCHEMA_TEXT, log_directory=folder), disk, FakeClock()
        ).close()
        wider = unlisted_parameters(
            tmp_path, SCHEMA_TEXT + QUOTE.replace("quote", "more"), log_directory=folder
        )
        disk.fate = failing_at("rename .*sidecar", Stopped, skipped_count=1)
        with pytest.raises(Stopped):
            TickerplantCore(wider, disk, FakeClock())
        assert read_sidecar(folder / DAILY)


def test_a_folder_that_a_killed_process_made_is_synced_by_the_next():
    for disk, folder in mounted(10):
        disk.fate = failing_at("sync", Stopped)
        with pytest.raises(Stopped):
            disk.ensure_folder(folder / "a" / "b")
        disk.revive()
        disk.ensure_folder(folder / "a" / "b")
        disk.restart()
        assert (folder / "a" / "b").is_dir()


@pytest.mark.parametrize("fault", [Stopped, errno.EIO])
@pytest.mark.parametrize("skipped_count", [0, 1])
def test_a_new_sym_file_can_be_used_after_a_sync_that_failed_or_never_came(fault, skipped_count):
    for disk, folder in mounted(30):
        disk.fate = failing_at("sync ", fault, skipped_count)
        with suppress(Stopped, OSError):
            extend_domain(disk, folder / "sym", [b"A", b"B"])
        disk.restart() if fault is Stopped else disk.revive()
        positions = extend_domain(disk, folder / "sym", [b"A", b"B"])
        disk.restart()
        assert [read_names(folder / "sym")[position] for position in positions] == [b"A", b"B"]


def copy_onto(disk, source, target):
    for name, data in files_of(source).items():
        disk.ensure_folder((target / name).parent)
        disk.replace_file(target / name, data)


@pytest.mark.parametrize(
    ("call", "fault"), [("sync-folder db/hdb$", Stopped), (r"sync-folder .*displaced/.*", errno.EIO)]
)
def test_the_watcher_finishes_a_swap_that_was_interrupted(call, fault):
    replacing = history(6)
    for disk, folder in mounted(6):
        copy_onto(disk, replacing.template / "db", folder)
        fail = failing_at(call, fault)
        disk.fate = lambda call, fail=fail, trace=disk.trace: (
            fail(call) if any(line.startswith("exchange") for line in trace) else None
        )
        with suppress(Stopped):
            replacing.recovery(disk.root, disk, replacing.logs).run()
        disk.revive()
        watcher = replacing.recovery(disk.root, disk, replacing.logs)
        for day in watcher.unsaved_days():
            watcher.recover(day)
        disk.restart()
        [kept] = folder.glob("hdb/retick$/displaced/*/quote")
        assert read_table(kept, folder / "hdb") == replacing.before[DAY, "quote"]
        assert tables_in(folder / "hdb") == replacing.after


def test_tables_that_a_killed_run_filled_in_are_synced_by_the_next():
    filling = history(13)
    for disk, folder in mounted(6):
        copy_onto(disk, filling.template / "db", folder)
        disk.fate = failing_at("sync-everything", Stopped, skipped_count=1)
        with pytest.raises(Stopped):
            filling.recovery(disk.root, disk, filling.logs).run()
        disk.revive()
        filling.recovery(disk.root, disk, filling.logs).run()
        disk.restart()
        assert tables_in(folder / "hdb") == filling.after


def test_a_date_whose_clearing_was_interrupted_never_comes_back_in_part():
    for disk, folder in mounted(15):
        save_hour(folder, DAY, {"trade": trades("A")}, fs=disk)
        whole = files_of(folder)
        disk.fate = failing_at("sync-folder db$", Stopped)
        with pytest.raises(Stopped):
            clear_intraday(folder, DAY, disk)
        disk.revive()
        clear_intraday(folder, DAY, disk)
        disk.restart()
        assert files_of(folder) in ({}, whole)
