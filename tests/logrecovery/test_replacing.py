"""What happens when the partition already holds the table."""

import gzip
import os
from pathlib import Path

import pytest

from tests.support.clock import FakeClock
from tests.support.databases import read_table, save_day, trades
from tests.support.recovery import DAILY, DAY, TRADE, m, quote


def forget_that_we_wrote_it(site):
    (site.hdb / "retick$/manifests/2024.01.02.json").unlink()


def unsaved(site, **values):
    return [day.date.day for day in site.recovery(**values).unsaved_days()]


@pytest.mark.parametrize("is_ours", [True, False])
def test_the_same_content_is_left_as_it_is(site, is_ours):
    site.log(*map(m, range(1, 6)))
    site.recover(block_size=2)
    if not is_ours:
        forget_that_we_wrote_it(site)
    before = (site.hdb / "2024.01.02/trade/size").stat().st_ino
    assert site.recover(block_size=2).tables["trade"].outcome == "unchanged"
    assert site.sizes() == [1, 2, 3, 4, 5]
    assert (site.hdb / "2024.01.02/trade/size").stat().st_ino == before


@pytest.mark.parametrize(
    "harm",
    [
        lambda table: (table / ".d").unlink(),
        lambda table: (table / "price").unlink(),
        lambda table: os.truncate(table / "size", 24),
    ],
    ids=["no .d", "missing column", "short column"],
)
def test_a_half_written_table_needs_recovery_and_is_replaced(site, harm):
    site.log(m(1), m(2))
    site.recover()
    harm(site.hdb / "2024.01.02/trade")
    assert unsaved(site) == [2]
    report = site.recover()
    assert report.tables["trade"].outcome == "replaced"
    assert (Path(report.kept_aside[0]) / "trade/time").exists()
    assert site.sizes() == [1, 2]


def test_a_table_made_from_part_of_the_same_logs_is_replaced(site):
    site.log(m(1), m(2, "B"), m(3)[:20])
    site.recover(expect=3, filter_list="B")
    site.recover(expect=3)
    assert site.sizes() == [1, 2]
    site.log(m(1), m(2, "B"), quote(1), m(4))
    assert site.recover().tables["trade"].outcome == "replaced"
    assert site.sizes() == [1, 4, 2]


@pytest.mark.parametrize(
    ("records", "values"),
    [
        ([m(1), m(2, "B")], {"filter_list": "A"}),
        ([m(1)], {}),
        ([m(1), m(2, "B")[:-9]], {}),
        ([m(1), m(7, "B")], {}),
        ([m(7, "NEW"), m(8), m(9)], {}),
    ],
    ids=["one sym", "shorter log", "damaged log", "other values", "other log"],
)
def test_anything_else_needs_replace_and_the_old_table_is_kept(site, records, values):
    site.log(m(1), m(2, "B"))
    site.recover()
    before = site.files()
    site.log(*records)
    assert "--replace" in site.recover(expect=1, **values).error
    assert site.files() == before
    (report,) = site.recovery(replace=True, **values).run().days
    assert site.sizes() != [1, 2]
    assert read_table(Path(report.kept_aside[-1]) / "trade", site.hdb)["size"].data.tolist() == [1, 2]


def test_other_tables_are_never_touched(site):
    save_day(site.hdb, DAY, {"quote": trades("Q"), "other": trades("O")})
    site.log(m(1))
    assert site.recover(replace=True).tables["quote"].outcome == "untouched"
    assert site.table("quote") == trades("Q")
    assert site.table("other") == trades("O")


def test_a_lost_sym_file_is_not_started_again(site):
    site.log(m(1))
    site.recover()
    (site.hdb / "sym").unlink()
    assert "backup" in site.recover(expect=1, date="2024.01.03").error
    assert not (site.hdb / "sym").exists()


def test_a_sym_file_cut_short_is_noticed_behind_an_empty_day(site):
    site.recover(log_file_list=site.log(m(1, "A"), m(2, "B")))
    site.recover(log_file_list=site.log(name="sym2024.01.03"))
    os.truncate(site.hdb / "sym", 10)
    assert "backup" in site.recover(expect=1, log_file_list=site.log(m(3, "C"), name="sym2024.01.04")).error


def test_a_partition_is_not_taken_for_the_root(site):
    site.log(m(1))
    site.recover()
    assert "one partition" in site.recover(expect=1, hdb_directory=site.hdb / "2024.01.02").error


def test_a_day_needs_recovery_once_it_has_ended_and_until_it_is_saved(site):
    site.log(m(1))
    assert unsaved(site, clock=FakeClock("2024-01-02T23:59:00Z")) == []
    assert unsaved(site, clock=FakeClock("2024-01-02T23:59:00Z"), timezone="Europe/Paris") == [2]
    site.recover(clock=FakeClock("2024-01-02T12:00:00Z"))
    assert unsaved(site) == [2]
    site.recover()
    assert unsaved(site) == []
    site.log(m(1), m(2))
    assert unsaved(site) == [2]


def test_our_day_ends_when_its_daily_log_is_sealed(site):
    site.our_log(f"{DAILY}_0000", {"trade": trades("A")})
    site.our_log(DAILY, {"quote": None}, seal=False)
    assert unsaved(site) == []
    site.our_log(DAILY, {"quote": None})
    assert unsaved(site) == [2]


@pytest.mark.parametrize("values", [{"filter_list": "A"}, {"replay_table_list": "trade"}])
def test_a_day_recovered_in_part_still_needs_recovery(site, values):
    site.log(m(1), m(2, "B"), quote(1))
    site.recover(**values)
    assert (unsaved(site), unsaved(site, **values)) == ([2], [])


def test_a_day_with_a_gap_is_not_recovered_again_until_its_logs_change(site):
    site.log(m(2), name=f"{DAILY}_0001")
    site.recover(expect=3)
    assert unsaved(site) == []
    site.log(m(1), name=f"{DAILY}_0000")
    assert unsaved(site) == [2]


def test_a_whole_partition_from_elsewhere_and_a_new_table_need_no_recovery(site):
    site.log(m(1))
    site.recover()
    site.schema.write_text(site.schema.read_text() + TRADE.replace("trade", "later"))
    assert unsaved(site) == []
    forget_that_we_wrote_it(site)
    assert unsaved(site, replay_table_list=["trade", "quote"]) == []


def test_a_log_and_its_copy_are_refused(site):
    log = site.log(m(1))
    packed = site.folder / f"{DAILY}.gz"
    packed.write_bytes(gzip.compress(log.read_bytes()))
    assert "twice" in site.recover(expect=1, log_file_list=[log, packed]).error
    site.recover(log_file_list=packed)
    assert site.sizes() == [1]


@pytest.mark.parametrize("name", [f"{DAILY}.bak", f"old_{DAILY}", f"fixed/{DAILY}", "spare"])
def test_a_backup_or_repair_in_the_folder_is_refused(site, name):
    site.log(m(1), m(2)[:30], m(3), m(4))
    (site.logs / "fixed").mkdir()
    site.log(m(1), m(3), m(4), name=name)
    assert "twice" in site.recover(expect=1, date=DAY).error
    assert site.files() == {}


def test_the_hdb_may_be_inside_the_log_folder_as_kdb_tick_has_it(site):
    site.hdb = site.logs / "sym"
    site.log(*[m(1)] * 2000)
    site.recover(compression="gzip")
    assert site.recover().logs == [DAILY]


def test_logs_of_two_tickerplants_that_share_a_first_record_are_no_copies(site):
    site.log(m(1), m(2), m(3))
    site.log(m(1), m(5), m(6), name=f"b_{DAILY}")
    site.recover()
    assert sorted(site.sizes()) == [1, 1, 2, 3, 5, 6]


def test_a_long_log_is_known_again_by_every_byte_gzipped_or_not(site):
    before, after = m(1) * 1500, m(3) * 40_000
    site.log(before, m(2), after)
    site.recover()
    log = site.log(before, m(7), after)
    assert "--replace" in site.recover(expect=1).error
    site.log(before, m(2), after, m(4))
    log.with_name(f"{DAILY}.gz").write_bytes(gzip.compress(log.read_bytes(), 1))
    log.unlink()
    assert site.recover().tables["trade"].outcome == "replaced"


@pytest.mark.parametrize("head", [b"kxzippEd", b"\xfe\x20\x46"], ids=["encrypted", "unknown type"])
def test_a_table_that_cannot_be_read_is_not_taken_for_half_written(site, head):
    save_day(site.hdb, DAY, {"trade": trades("A"), "quote": trades("Q")})
    for table in "trade", "quote":
        (site.hdb / "2024.01.02" / table / "price").write_bytes(head + bytes(5000))
    before = site.files()
    site.log(m(1))
    assert "--replace" in site.recover(expect=1).error
    assert site.files() == before
    tables = site.recover(replace=True).tables
    assert (tables["trade"].outcome, tables["quote"].outcome) == ("replaced", "untouched")
