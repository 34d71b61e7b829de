"""Rows from several series of logs, and from logs and a partition."""

import random
import shutil

import numpy as np
import pytest

import retick
from logrecovery.sort import time_merge
from retick.demo.market import log_records
from tests.support import commands
from tests.support.clock import FakeClock
from tests.support.databases import by_sym, save_day
from tests.support.recovery import DAY, Site, every_type, m, record, site_of, trade_row
from tests.support.tickerplant import tickerplant_thread, trades
from tickcore.q.columns import concat_tables
from tickcore.q.qtypes import QType
from tickcore.q.values import Table, vector


@pytest.mark.parametrize(
    "late", ["late2024.01.02", "zzz2024.01.02", "sym2024.01.02_0000", "other/sym2024.01.02"]
)
def test_a_late_file_is_merged_by_time_and_verifies(site, late):
    (site.logs / "other").mkdir()
    site.log(m(10), m(12))
    site.log(m(11), name=late)
    site.recover()
    assert site.sizes() == [10, 11, 12]
    database = retick.open(site.hdb)
    asked = "aj[`sym`time;([]sym:1#`A;time:1#0D00:00:11.5);select from trade]"
    assert database.query(asked)["size"].to_pylist() == [11]
    assert database.verify(site.logs, site.schema)
    site.log(m(13), name=late)
    assert not database.verify(site.logs, site.schema)


def test_a_row_whose_time_goes_back_stays_behind_the_one_that_it_followed(site):
    site.log(m(10), m(30), m(5), m(40))
    site.log(m(20), m(35), name="late2024.01.02")
    site.recover()
    assert site.sizes() == [10, 20, 30, 5, 35, 40]


@pytest.mark.parametrize("sym_name", ["sym", "unparted"])
def test_every_type_is_merged_alike_in_chunks_of_any_size(tmp_path, monkeypatch, sym_name):
    table = every_type(300, seed=5)
    table.columns[sym_name] = table.columns.pop("sym")
    table = Table({"time": vector(QType.TIMESPAN, np.arange(300)), **table.columns})
    site, parts = site_of(tmp_path, table), np.array(random.Random(1).choices(range(3), k=300))
    for part in range(3):
        site.log(log_records("t", table.take(np.flatnonzero(parts == part)), 7), name=f"s{part}_2024.01.02")
    site.recover()
    assert site.table("t").select(table.columns) == by_sym(table)
    monkeypatch.setattr(time_merge, "_CHUNK_ROWS", 11)
    monkeypatch.setattr("logrecovery.sort.runs.CHUNK_BYTES", 64)
    assert site.afresh(block_size=13) == site.files()


def day_of(folder, sizes):
    with tickerplant_thread(folder, clock=FakeClock()) as tp:
        tp.publish(trades(sizes))
        tp.call_json(".retick.eod")
    return folder / "logs" / "sym2024.01.02"


def test_another_tickerplants_rows_are_added_only_when_asked_and_only_once(tmp_path):
    site = Site(tmp_path)
    one, other = day_of(tmp_path / "one", [1, 3]), day_of(tmp_path / "other", [2, 4])
    commands.retick("recover", one, "--hdb", site.hdb)
    assert "--merge" in commands.retick("recover", other, "--hdb", site.hdb, expect=1).stdout
    assert site.sizes() == [1, 3]
    for log in other, other, one:
        commands.retick("recover", log, "--hdb", site.hdb, "--merge")
        assert site.sizes() == [1, 2, 3, 4]


def test_two_copies_of_our_own_log_give_each_row_once(tmp_path):
    site, log = Site(tmp_path / "site"), day_of(tmp_path, [1, 2])
    copy = shutil.copytree(log.parent, tmp_path / "copy") / log.name
    site.recover(log_file_list=[log, copy], schema_file=None)
    assert site.sizes() == [1, 2]


def test_a_new_partition_keeps_the_column_order_of_its_hdb(site):
    torq = concat_tables([trades([1])]).select(["time", "sym", "size", "price"])
    save_day(site.hdb, DAY.replace(day=1), {"trade": torq})
    site.log(m(2))
    site.recover()
    assert list(site.table().columns) == ["time", "sym", "size", "price"]


def test_replace_changes_the_compression_of_a_saved_date(site):
    def outcome(**values):
        report = site.recover(**values)
        return report.tables["trade"].outcome, (site.hdb / "2024.01.02/trade/size").read_bytes()[
            :5
        ] == b"kxzip"

    site.log(*map(m, range(500)))
    assert outcome() == ("saved", False)
    assert outcome(compression="gzip") == ("unchanged", False)
    assert outcome(compression="gzip", replace=True) == ("replaced", True)
    assert outcome(compression="gzip", replace=True) == ("unchanged", True)
    assert outcome(compression="gzip:9", replace=True) == ("replaced", True)
    assert outcome(replace=True) == ("replaced", False)


def test_recover_takes_other_update_functions(site):
    site.log(m(1), record("trade", trade_row(2), "ins"))
    commands.retick(*site.arguments(), "--functions", "ins")
    assert site.sizes() == [1, 2]
