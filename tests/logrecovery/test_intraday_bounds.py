"""Intraday mode with many syms, a full disk, and many days to catch up on."""

import errno
import os
from functools import partial

import pytest

from hdb.intraday import writer
from hdb.intraday.manifest import manifest_path, read_intraday_manifest
from logrecovery.eod.recovery import Recovery
from logrecovery.replay.day_logs import Log
from retick.demo.market import log_records
from tests.support.databases import files_of, trades
from tests.support.recovery import DAILY, DAY, UnsyncedDisk, every_type, m, record, site_of
from tickcore.log.sequences import Lineage
from tickcore.log.write.writer import LogWriter
from tickcore.system.sparing_disk import NoRoom

NEXT = "sym2024.01.03_0000"


def steps(site, **values):
    return [day for report in iter(site.intraday(**values).step, None) for day in report.days]


def summary(days):
    return [(day.stage, day.exit_code) for day in days]


def many_syms(count, first=1):
    return trades(" ".join(f"S{number * 7919 % count}" for number in range(count)), first)


class FullAt(UnsyncedDisk):
    """Has no room for a file for which `is_refused` holds."""

    def __init__(self, is_refused, error=OSError):
        self._is_refused, self._error = is_refused, error

    def _open(self, path, *arguments):
        if self._is_refused(path):
            raise self._error(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
        return super()._open(path, *arguments)


def full_for_new_syms(site):
    return FullAt(lambda path: path == site.idb / "2024.01.02/2/trade/size")


def test_shared_partitions_of_every_type_join_to_the_bytes_of_eod_mode(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_FILES", 200)
    monkeypatch.setattr("logrecovery.intraday.eod_merge.BATCH_ROWS", 11)
    table = every_type(60, seed=5)
    site = site_of(tmp_path, table)
    for number in range(3):
        rows = table.take(slice(20 * number, 20 * number + 20))
        site.log(log_records("t", rows, 1), name=f"{DAILY}_{number:04}")
    steps(site)
    site.log(name=NEXT)
    assert summary(steps(site)) == [("intraday", 0), ("join", 0)]
    assert read_intraday_manifest(site.idb / "2024.01.02").is_shared
    assert site.files() == site.afresh(date=DAY)


def test_neither_the_files_nor_the_manifest_follow_the_syms(site, monkeypatch):
    monkeypatch.setattr(writer, "MAX_FILES", 300)
    site.our_log(f"{DAILY}_0000", {"trade": many_syms(5_000), "quote": None})
    assert summary(steps(site)) == [("intraday", 0)]
    assert len(list(site.idb.rglob("*"))) < 300
    assert manifest_path(site.idb / "2024.01.02").stat().st_size < 5_000


def test_tables_that_outgrow_the_partitions_have_the_day_rebuilt_in_fewer(site, monkeypatch):
    monkeypatch.setattr(writer, "MAX_FILES", 300)
    values, rows = {"save_table_list": "ALL_TABLES"}, many_syms(100)
    site.log(record("trade", rows), name=f"{DAILY}_0000")
    site.log(*(record(f"t{number}", rows) for number in range(8)), name=f"{DAILY}_0001")
    site.log(name=f"{DAILY}_0002")
    days = steps(site, **values)
    assert summary(days) == [("intraday", 0)] * 3
    assert "outgrown its partitions" in days[1].notes[0]
    assert len(list(site.idb.rglob("*"))) < 300
    site.log(name=NEXT)
    assert summary(steps(site, **values))[-1] == ("join", 0)
    assert site.files() == site.afresh(date=DAY, **values)


@pytest.mark.parametrize("is_numbered", [False, True])
@pytest.mark.parametrize("is_archived", [False, True])
def test_a_day_whose_commits_fail_gives_back_their_room_and_is_saved_when_it_ends(
    site, monkeypatch, is_archived, is_numbered
):
    if is_numbered:
        notes = {"lineage": Lineage().forked({}).forks}
        monkeypatch.setattr("tests.support.recovery.LogWriter", partial(LogWriter, notes=notes))
    site.our_log(DAILY, {"quote": None}, seal=False)
    first = site.our_log(f"{DAILY}_0000", {"trade": trades("B A")})
    steps(site)
    committed = files_of(site.idb) | {"2024.01.02/sym": b""}
    site.our_log(f"{DAILY}_0001", {"trade": trades("C A", 3)})
    assert summary(steps(site, fs=full_for_new_syms(site))) == [("intraday", 1)]
    assert files_of(site.idb) | {"2024.01.02/sym": b""} == committed

    site.our_log(DAILY, {"quote": None}, notes={"last_interval": 1})
    if is_archived:
        first.unlink()
    (day,) = steps(site, fs=full_for_new_syms(site))
    assert (day.exit_code, day.is_finished, site.sizes()) == (0, True, [2, 4, 1, 3])
    assert is_archived or "_0001 could not be committed" in day.notes[0]
    assert (steps(site), site.intraday().days_in_hdb()) == ([], [DAY])


def test_another_tickerplants_day_keeps_the_rows_of_its_archived_logs_when_commits_fail(site):
    first = site.log(m(1), name=f"{DAILY}_0000")
    site.log(m(2, "B"), name=f"{DAILY}_0001")
    site.log(m(3, "C"), m(4), name=f"{DAILY}_0002")
    steps(site)
    first.unlink()
    site.log(name=NEXT)
    assert summary(steps(site, fs=full_for_new_syms(site))) == [("join", 0)]
    assert (site.sizes(), steps(site), site.intraday().days_in_hdb()) == ([1, 4, 2, 3], [], [DAY])


@pytest.mark.parametrize("is_archived", [False, True])
def test_intraday_data_makes_way_for_the_partition_only_if_the_logs_hold_its_rows(site, is_archived):
    first = site.log(m(1), name=f"{DAILY}_0000")
    site.log(m(2), name=f"{DAILY}_0001")
    steps(site)
    site.log(name=NEXT)
    if is_archived:
        first.unlink()
    folder = site.idb / "2024.01.02"
    disk = FullAt(
        lambda path: folder.exists() and path.is_relative_to(site.hdb) and path.name == "size", NoRoom
    )
    assert summary(steps(site, fs=disk))[-1] == (("join", 1) if is_archived else ("eod", 0))
    assert folder.exists() == is_archived
    steps(site)
    assert site.sizes() == [1, 2]


def test_a_days_logs_are_read_a_few_times_to_catch_up_and_then_left_alone(site, monkeypatch):
    create, made = Log.__init__, []

    def counting(log, source):
        made.append(source.name)
        create(log, source)

    monkeypatch.setattr(Log, "__init__", counting)
    monkeypatch.setattr("tickcore.system.stamps._FINE_TICK_NS", 0)
    for day in range(1, 10):
        oldest = min(site.log(m(day), name=f"sym2024.01.0{day}_0000").parent.iterdir())
    intraday = site.intraday()
    assert len(list(iter(intraday.step, None))) == 8
    assert made.count(str(oldest)) == 2
    assert intraday.step() is None
    made.clear()
    assert intraday.step() is None
    assert set(made) == {str(site.logs / "sym2024.01.09_0000")}


def test_by_default_recovery_leaves_room_on_the_disk_of_its_logs(site, monkeypatch):
    site.log(m(1))
    parameters, disk = site.recovery().parameters, list(os.statvfs(site.logs))
    disk[4] = 1  # Free blocks.
    monkeypatch.setattr(os, "fstatvfs", lambda _: os.statvfs_result(disk))
    assert "kept for the logs. Free some space" in Recovery(parameters).run().days[0].error
    monkeypatch.undo()
    assert Recovery(parameters).run().exit_code == 0


def test_intraday_data_makes_way_for_an_hdb_that_does_not_exist_yet(site):
    site.log(m(1), name=f"{DAILY}_0000")
    site.log(m(2), name=f"{DAILY}_0001")
    steps(site)
    site.log(name=NEXT)

    class NoInodes(UnsyncedDisk):
        def make_folder(self, path, *arguments):
            if (site.idb / "2024.01.02").exists() and path.is_relative_to(site.hdb):
                raise NoRoom(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
            super().make_folder(path, *arguments)

    assert not site.hdb.exists()
    assert summary(steps(site, fs=NoInodes()))[-1] == ("eod", 0)
    assert site.sizes() == [1, 2]
