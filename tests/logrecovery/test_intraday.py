"""Intraday mode's steps. What they leave in the HDB is always compared with what EOD mode makes."""

import itertools
import resource
import shutil
import tempfile
from pathlib import Path

import numpy as np
import psutil
import pytest

from hdb.format.sym_file import read_names
from hdb.intraday.manifest import intraday_dates, read_intraday_manifest
from hdb.intraday.reader import IntradayDay
from hdb.write.store import Store
from retick.demo.market import log_records
from tests.support.databases import Killed, read_table, span, trades
from tests.support.recovery import (
    DAILY,
    DAY,
    QUOTE,
    TRADE,
    FailingDisk,
    every_type,
    m,
    quote,
    record,
    site_of,
    trade_row,
)
from tickcore.q.qtypes import QType
from tickcore.q.values import Table, string, symbol, symbols, vector

NEXT = "sym2024.01.03"


def interval_log(number):
    return f"{DAILY}_{number:04}"


def steps(site, **values):
    """Step until there is no work, as a process that has just started does."""
    return [day for report in iter(site.intraday(**values).step, None) for day in report.days]


def summary(days):
    return [(day.stage, day.exit_code) for day in days]


def committed(site, table="trade"):
    return read_intraday_manifest(site.idb / "2024.01.02").tables[table]


def sizes_of(site, sym):
    root = site.idb / "2024.01.02"
    partition = root / str(read_names(root / "sym").index(sym))
    return read_table(partition / "trade", root)["size"].data.tolist()


def end_the_day(site, **values):
    """Another tickerplant's day ends when it begins the next."""
    site.log(name=f"{NEXT}_0000")
    days = steps(site, **values)
    assert site.files() == site.afresh(date=DAY, **values)
    return days


def test_a_day_of_sealed_logs_is_committed_one_by_one_merged_and_only_then_cleared(site):
    site.our_log(DAILY, {"quote": None}, seal=False)
    site.our_log(interval_log(0), {"trade": trades("B A B")})
    site.our_log(interval_log(1), {"trade": trades("C B", first=4)}, seal=False)
    assert summary(steps(site, block_size=2)) == [("intraday", 0)]
    assert (sizes_of(site, b"B"), committed(site).spans) == ([1, 3], span(0, 3))
    assert site.intraday().days_in_hdb() == []

    site.our_log(interval_log(1), {"trade": None})
    site.our_log(DAILY, {"quote": None}, notes={"last_interval": 1})
    assert summary(steps(site)) == [("intraday", 0), ("join", 0)]
    assert site.sizes() == [2, 1, 3, 5, 4]
    assert site.files() == site.afresh()
    origin = Store(site.hdb).origins(DAY)["trade"]
    assert (origin.spans, origin.is_finished, origin.is_complete) == (span(0, 5), True, True)
    assert (sizes_of(site, b"B"), site.intraday().days_in_hdb()) == ([1, 3, 5], [DAY])
    site.intraday().clear(DAY)
    assert (intraday_dates(site.idb), steps(site)) == ([], [])


def test_another_tickerplants_log_is_committed_only_once_the_next_exists(site):
    site.log(m(1), name=interval_log(0))
    site.log(quote(1))
    assert steps(site) == []
    site.log(m(2), name=interval_log(1))
    assert summary(steps(site)) == [("intraday", 0)]
    assert sizes_of(site, b"A") == [1]
    assert summary(end_the_day(site)) == [("intraday", 0), ("join", 0)]


def test_empty_intervals_and_quiet_tables_are_no_trouble(site):
    site.log(name=interval_log(0))
    (site.logs / interval_log(1)).touch()
    site.log(m(1), name=interval_log(2))
    assert summary(steps(site, intraday_table_list=["trade", "quote"])) == [("intraday", 0)] * 2
    assert committed(site, "quote").row_count == 0
    end_the_day(site, intraday_table_list=["trade", "quote"])
    assert (site.sizes(), len(site.table("quote"))) == ([1], 0)


def test_late_rows_stay_in_log_order(site):
    site.log(m(600), name=interval_log(0))
    site.log(m(601), m(599), name=interval_log(1))
    steps(site)
    end_the_day(site)
    assert site.sizes() == [600, 601, 599]


@pytest.mark.parametrize("sym_name", ["sym", "unparted"])
def test_every_type_merges_to_the_bytes_of_eod_mode(tmp_path, sym_name):
    table = every_type(45, seed=3)
    table.columns[sym_name] = table.columns.pop("sym")
    site = site_of(tmp_path, table)
    for number in range(3):
        site.log(
            log_records("t", table.take(slice(15 * number, 15 * number + 15)), 1), name=interval_log(number)
        )
    steps(site, block_size=4)
    assert end_the_day(site)[-1].tables["t"].row_count == 45


def test_the_eod_merge_needs_only_the_logs_that_hold_other_tables(site):
    site.log(m(1, "B"), name=interval_log(0))
    site.log(m(2, "C"), quote(1, "D", "C"), name=interval_log(1))
    site.log(m(3), name=interval_log(2))
    site.log(quote(2, "A", "Y"))
    steps(site, intraday_table_list="trade")
    assert list(read_intraday_manifest(site.idb / "2024.01.02").tables) == ["trade"]
    expected = site.afresh()
    site.log(name=NEXT)
    (site.logs / interval_log(0)).unlink()
    needed = (site.logs / interval_log(1)).rename(site.folder / "archived")
    assert interval_log(1) in steps(site, intraday_table_list="trade")[-1].error
    needed.rename(site.logs / interval_log(1))
    assert summary(steps(site, intraday_table_list="trade")) == [("join", 0)]
    assert site.files() == expected


def test_rows_of_an_intraday_table_in_the_daily_log_are_kept(site):
    site.log(m(1), name=interval_log(0))
    site.log(m(2), name=interval_log(1))
    site.log(m(3))
    steps(site)
    end_the_day(site)
    assert site.sizes() == [1, 2, 3]


def test_hooks_and_filters_give_the_bytes_of_eod_mode(site):
    (site.folder / "hooks.py").write_text("f = lambda table, batch: {table: batch, 'copy_' + table: batch}")
    values = {
        "log_msg_funct": f"{site.folder}/hooks.py:f",
        "filter_list": ["B", "C"],
        "save_table_list": "ALL_TABLES",
        "intraday_table_list": "trade",
    }
    site.log(m(1, "C"), m(2), name=interval_log(0))
    site.log(m(3, "B"), quote(1, "B"), name=interval_log(1))
    steps(site, **values)
    assert end_the_day(site, **values)[-1].tables["copy_trade"].row_count == 2


def test_torq_series_are_committed_each_at_its_own_pace(site):
    site.log(m(1), name="stp_trade20240102090000")
    site.log(m(2), name="stp_trade20240102100000")
    site.log(quote(1), name="stp_quote20240102090000")
    assert [day.logs for day in steps(site)] == [["stp_trade20240102090000"]]
    expected = site.afresh()
    site.log(name="stp_trade20240103000000")
    site.log(name="stp_quote20240103000000")
    assert summary(steps(site)) == [("intraday", 0), ("intraday", 0), ("join", 0)]
    assert site.files() == expected


def test_a_gap_is_reported_once_and_a_late_log_rebuilds_the_day_in_order(site):
    for number in (0, 2, 3, 4):
        site.log(m(number), name=interval_log(number))
    days = steps(site)
    assert summary(days) == [("intraday", 0), ("intraday", 3), ("intraday", 0)]
    assert interval_log(1) in days[1].problems[0]
    assert not committed(site).is_complete
    site.log(m(1), name=interval_log(1))
    assert "came late" in steps(site)[0].notes[0]
    assert (sizes_of(site, b"A"), committed(site).is_complete) == ([0, 1, 2, 3], True)
    assert end_the_day(site)[-1].is_finished


def test_an_intervals_problems_are_reported_again_with_the_day(site):
    site.log(m(1), record("trade", [*trade_row(2)[:3], string("many")]), m(3)[:30], name=interval_log(0))
    site.log(m(4), name=interval_log(2))
    (first,) = steps(site)
    last = end_the_day(site)[-1]
    assert (last.exit_code, last.is_finished, last.tables["trade"].rejected_count) == (3, False, 1)
    assert last.problems[:2] == first.problems
    assert len(last.problems) == 3
    assert last.kept_aside == first.kept_aside
    assert steps(site) == []


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_column_added_in_mid_day_is_null_in_the_intervals_before(site, has_ended):
    site.log(record("trade", trades("A")), name=interval_log(0))
    site.log(record("trade", [*trade_row(2), symbol("N")]), name=interval_log(1))
    steps(site)
    site.schema.write_text(TRADE.replace("())", "();venue:`symbol$())") + QUOTE)
    if not has_ended:
        assert "schema of trade" in steps(site)[0].notes[0]
    end_the_day(site)
    assert site.table()["venue"].tolist() == [b"", b"N"]
    assert site.intraday().days_in_hdb() == [DAY]


def test_intraday_rows_are_not_cleared_for_a_rebuild_if_their_log_has_gone(site):
    site.log(m(1), name=interval_log(0))
    site.log(m(2), name=interval_log(1))
    steps(site)
    (site.logs / interval_log(0)).unlink()
    assert "Put it back" in steps(site, filter_list="B")[0].error
    assert sizes_of(site, b"A") == [1]


def test_after_days_of_downtime_it_catches_up_in_order_past_a_day_that_fails(site):
    for day in (1, 2, 3, 4):
        site.log(m(day, f"S{5 - day}"), name=f"sym2024.01.0{day}_0000")
    site.log(name="sym2024.01.04_0001")
    (site.logs / interval_log(0)).write_text("this is no log")
    assert summary(steps(site)) == [("eod", 0), ("eod", 1), ("eod", 0), ("intraday", 0)]
    assert site.symbols() == [b"S4", b"S2"]
    assert summary(steps(site)) == [("eod", 1)]


def test_a_eod_merge_that_fails_on_its_second_table_keeps_everything_and_a_rerun_finishes(site):
    site.log(m(1), quote(1), name=interval_log(0))
    site.log(name=interval_log(1))
    steps(site)
    site.log(name=NEXT)
    column = site.idb / "2024.01.02/0/trade/price"
    column.rename(site.folder / "price")
    assert "trade/price" in steps(site)[-1].error
    assert (list(site.files()), site.intraday().days_in_hdb()) == (["sym"], [])
    (site.folder / "price").rename(column)
    assert summary(end_the_day(site)) == [("join", 0)]


def test_a_day_saved_by_hand_for_one_sym_does_not_let_the_intraday_data_go(site):
    site.log(m(1), m(2, "B"), name=interval_log(0))
    site.log(name=interval_log(1))
    steps(site)
    site.recover(filter_list="B")
    assert site.intraday().days_in_hdb() == []
    site.log(name=NEXT)
    steps(site)
    assert (site.sizes(), site.intraday().days_in_hdb()) == ([1, 2], [DAY])


def test_dying_at_any_step_of_a_commit_or_eod_merge_loses_and_doubles_nothing(site):
    def die():
        raise Killed

    site.schema.write_text("trade:([]sym:`$();size:`long$())")
    rows = trades("B A B C").select(["sym", "size"])
    site.log(record("trade", rows.take(slice(2))), name=interval_log(0))
    site.log(record("trade", rows.take(slice(2, 4))), name=interval_log(1))
    steps(site)
    expected, begun = site.afresh(), site.idb
    site.log(name=NEXT)
    for step in itertools.count():
        site.idb, site.hdb = shutil.copytree(begun, site.folder / f"idb{step}"), site.folder / f"hdb{step}"
        try:
            steps(site, fs=FailingDisk(step, die))
            break
        except Killed:
            assert committed(site).row_count in (2, 4)
        assert not any(day.exit_code for day in steps(site))
        assert (site.files(), sizes_of(site, b"B")) == (expected, [1, 3])
    assert step > 30


@pytest.fixture
def memory_path():
    """Thousands of small files take many seconds to make and remove on a busy disk."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


def test_many_syms_with_one_heavy_need_few_open_files_and_are_merged_in_pieces(memory_path, monkeypatch):
    names = [b"S%d" % number for number in range(1_000)] + [b"HEAVY"] * 9_000
    table = Table({"sym": symbols(names), "size": vector(QType.LONG, np.arange(len(names)))})
    site = site_of(memory_path, table)
    for number in range(2):
        site.our_log(interval_log(number), {"t": table})
    read, piece_sizes = IntradayDay.read, []

    def counting(self, *arguments):
        piece_sizes.append(len(piece := read(self, *arguments)))
        return piece

    monkeypatch.setattr(IntradayDay, "read", counting)
    monkeypatch.setattr("logrecovery.intraday.eod_merge.BATCH_ROWS", 4_000)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 64, limits[1]))
    try:
        steps(site)
        assert end_the_day(site)[-1].stage == "join"
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (max(piece_sizes), sum(piece_sizes)) == (4_000, 2 * len(names))
