"""What is found in a log, and what recovery does about it: one test for each row of the table in the docs."""

import errno
from pathlib import Path

import pytest

from hdb.read.database import Database
from hdb.write.store import Store
from logrecovery.eod.policy import EFFECTS
from tests.support.databases import trades
from tests.support.recovery import DAILY, DAY, QUOTE, TRADE, UnsyncedDisk, m, quote, record, trade_row
from tickcore.errors import RetickError
from tickcore.log.findings import FindingKind
from tickcore.log.records import HEADER
from tickcore.log.sidecar import sidecar_path
from tickcore.q.qtypes import QType
from tickcore.q.values import Atom, Table, long, string, symbol, symbols, vector

NEWS = Table({"sym": symbols(["B", "A"]), "rank": vector(QType.LONG, [1, 2])})


def kept(report, suffix):
    (path,) = [Path(path) for path in report.kept_aside if path.endswith(suffix)]
    return path


def test_every_kind_of_finding_has_an_outcome():
    assert set(EFFECTS) == set(FindingKind)


def test_empty_logs_give_no_rows_and_a_quiet_table_is_saved_typed(site):
    site.log(name=f"{DAILY}_0000")
    (site.logs / f"{DAILY}_0001").touch()
    site.log(m(1), name=f"{DAILY}_0002")
    site.recover()
    assert site.sizes() == [1]
    assert len(site.table("quote")) == 0
    assert site.table("quote")["bid"].qtype is QType.FLOAT


@pytest.mark.parametrize("tail", [m(3)[:-5], bytes(4096)], ids=["torn", "zeros"])
def test_a_bad_tail_is_kept_in_rejects(site, tail):
    log = site.log(m(1), m(2), tail)
    before = log.read_bytes()
    report = site.recover(expect=3)
    assert site.sizes() == [1, 2]
    assert kept(report, ".damaged").read_bytes() == tail
    assert report.findings[0]["start_bytes"] == len(before) - len(tail)
    assert log.read_bytes() == before
    assert not Store(site.hdb).origins(DAY)["trade"].is_complete


def test_a_log_cut_at_any_offset_gives_exactly_its_whole_records(site):
    data = m(1) + m(2)
    for cut in range(len(data) + 1):
        site.log(data[:cut])
        site.recover(expect=3 if cut % len(m(1)) else 0, replay_table_list="trade")
        assert site.sizes() == [1, 2][: cut // len(m(1))], cut


def test_replay_resumes_after_damage_in_the_middle(site):
    half = m(2)[: len(m(2)) // 2]
    site.log(m(1), half, m(3), m(4))
    report = site.recover(expect=3)
    assert site.sizes() == [1, 3, 4]
    start = len(HEADER + m(1))
    assert f"bytes {start} to {start + len(half)}" in report.problems[0]
    assert kept(report, ".damaged").read_bytes() == half


def test_rows_under_a_failed_checksum_come_back_by_the_remedy_that_is_given(site):
    log = site.our_log(DAILY, {"trade": trades("A B C"), "quote": None})
    log.write_bytes(log.read_bytes()[:-8] + bytes([9]) + bytes(7))
    assert "move its sidecar" in site.recover(expect=3).problems[0]
    assert site.sizes() == []
    sidecar_path(log).unlink()
    site.recover()
    assert site.sizes() == [1, 2, 9]


@pytest.mark.parametrize("has_sidecar", [True, False])
def test_a_sidecar_tells_which_tables_a_cut_log_has_lost_rows_of(site, has_sidecar):
    log = site.our_log(DAILY, {"trade": trades("A B C"), "quote": None})
    log.write_bytes(log.read_bytes()[:-8])
    if not has_sidecar:
        sidecar_path(log).unlink()
    site.recover(expect=3)
    origins = Database(site.hdb).origins()
    assert not origins["trade"][DAY].is_complete
    assert origins["quote"][DAY].is_complete == has_sidecar


def test_a_sync_that_fails_after_the_swap_says_that_the_partition_is_in_place(site):
    class Disk(UnsyncedDisk):
        def sync_folder(self, path):
            if path == site.hdb and (path / "2024.01.02").exists():
                raise OSError(errno.EIO, "Input/output error")

    site.log(m(1))
    assert "is in place" in site.recover(expect=1, fs=Disk()).error
    assert [day.date for day in site.recovery().unsaved_days()] == [DAY]
    site.recover()
    assert site.sizes() == [1]


def test_values_that_convert_without_loss_are_converted(site):
    site.schema.write_text(TRADE.replace("`long$", "`int$"))
    site.log(record("trade", [*trade_row(1)[:2], Atom(QType.REAL, 1.5), long(7)]))
    site.recover()
    assert site.table()["price"] == vector(QType.FLOAT, [1.5])
    assert site.table()["size"] == vector(QType.INT, [7])


def test_missing_trailing_columns_are_null_and_reported(site):
    site.schema.write_text(TRADE.replace("())", "();venue:`symbol$())"))
    site.log(m(1), record("trade", [*trade_row(2), symbol("N")]))
    site.recover(expect=3)
    assert site.table()["venue"].tolist() == [b"", b"N"]


def test_named_columns_are_matched_by_name_and_clean(site):
    site.log(record("trade", trades("A B").select(["size", "sym", "time"])))
    site.recover()
    assert site.sizes() == [1, 2]
    assert site.table()["price"] == vector(QType.FLOAT, [float("nan")] * 2)


def test_older_partitions_with_other_columns_are_reported(site):
    site.log(m(1), name="sym2024.01.01")
    site.recover()
    site.schema.write_text(TRADE.replace("())", "();venue:`symbol$())"))
    log = site.log(record("trade", [*trade_row(2), symbol("N")]))
    assert "trade has other columns in 2024.01.01" in " ".join(site.recover(log_file_list=log).notes)


def test_records_that_do_not_fit_go_to_a_reject_log_that_replays(site):
    symbol_for_price = record("trade", [*trade_row(2)[:2], symbol("high"), long(2)])
    unequal = record(
        "trade", [*trades("A B").select(["time", "sym", "price"]).columns.values(), NEWS["rank"].take([0])]
    )
    other_function = record("trade", trade_row(3), function="insertRow")
    site.log(m(1), symbol_for_price, unequal, other_function, m(4), m(5))
    report = site.recover(expect=3)
    assert site.sizes() == [1, 4, 5]
    assert all(word in report.problems[0] for word in ("trade", "price", "symbol", "float"))
    rejects = kept(report, ".rejects")
    assert rejects.read_bytes() == HEADER + symbol_for_price + unequal + other_function
    site.hdb = site.folder / "second"
    site.schema.write_text(TRADE.replace("`float$()", "()"))
    site.recover(expect=3, log_file_list=rejects, date=DAY, update_function_list="insertRow")
    assert site.sizes() == [2, 3]


def test_a_table_that_the_schema_lacks_is_rejected_unless_all_tables_are_saved(site):
    site.log(m(1), record("news", NEWS))
    assert "news" not in site.recover(expect=3).tables
    site.recover(save_table_list="ALL_TABLES")
    assert site.table("news")["rank"].data.tolist() == [2, 1]


def test_an_unnamed_table_that_the_schema_lacks_is_rejected_or_excluded(site):
    site.log(m(1), record("news", [symbol("A"), long(1)]))
    assert "news" in site.recover(expect=3, save_table_list="ALL_TABLES").problems[0]
    site.recover(replay_table_list="trade")


def test_a_gap_is_reported_and_leaves_the_day_unfinished(site):
    site.log(m(1), name=f"{DAILY}_0000")
    site.log(m(3), name=f"{DAILY}_0002")
    report = site.recover(expect=3)
    assert site.sizes() == [1, 3]
    assert f"{DAILY}_0001" in report.problems[0]
    assert not Store(site.hdb).origins(DAY)["trade"].is_finished
    site.log(m(2), name=f"{DAILY}_0001")
    assert site.recover().is_finished
    assert site.sizes() == [1, 2, 3]


def test_a_missing_last_interval_is_a_gap(site):
    site.our_log(f"{DAILY}_0000", {"trade": trades("A")})
    site.our_log(DAILY, {"quote": None}, notes={"last_interval": 1})
    assert f"{DAILY}_0001" in site.recover(expect=3).problems[0]


def test_an_open_log_is_recovered_and_leaves_the_day_unfinished(site):
    site.our_log(DAILY, {"trade": trades("B A")}, seal=False)
    assert not site.recover(expect=3).is_finished
    assert site.sizes() == [2, 1]


def test_over_half_of_a_table_rejected_writes_nothing(site):
    bad = record("trade", [*trade_row(2)[:3], string("many")])
    site.log(m(1), bad, bad, quote(1))
    assert "--tables" in site.recover(expect=1).error
    assert site.files() == {}
    site.recover(replay_table_list="quote")
    assert len(site.table("quote")) == 1


def test_without_column_names_nothing_is_guessed(site):
    site.log(m(1), record("news", NEWS))
    error = site.recover(expect=1, schema_file=None).error
    assert all(word in error for word in ("trade", "--schema", "--tables"))
    assert site.files() == {}
    assert list(site.recover(schema_file=None, replay_table_list="news").tables) == ["news"]


def test_without_a_date_nothing_is_written(site):
    site.log(m(1), name="tplog")
    with pytest.raises(RetickError, match="--date") as raised:
        site.recover()
    assert raised.value.exit_code == 1
    assert site.files() == {}
    site.recover(date="2024-03-04")
    assert site.sizes("2024.03.04") == [1]


@pytest.mark.parametrize("schema", [None, TRADE + QUOTE])
def test_a_table_named_like_a_path_writes_nothing_outside(site, schema):
    site.log(record("trade", trades("A")), record("../x", NEWS), record("/tmp/x", NEWS))
    site.recover(expect=3, save_table_list="ALL_TABLES", schema_file=schema and site.schema)
    assert not [path for path in site.folder.rglob("*") if path.name == "x"]
    assert site.sizes() == [1]
