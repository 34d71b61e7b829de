"""The parameters that choose rows, and the users' own functions."""

import gzip
import logging
import textwrap

import pytest

from hdb.write.store import Store
from tests.support.clock import FakeClock
from tests.support.recovery import DAILY, DAY, m, quote


def analytic(site, source):
    path = site.folder / "hooks.py"
    path.write_text("import pyarrow as pa, pyarrow.compute as pc\n" + textwrap.dedent(source))
    return f"{path}:f"


def test_logs_of_several_dates_each_stand_or_fail_alone(site):
    site.log(m(1), name="sym2024.01.01")
    (site.logs / DAILY).write_text("this is no log")
    site.log(m(3), name="sym2024.01.03")
    report = site.recovery(date="1970.01.01").run()
    assert [day.exit_code for day in report.days] == [0, 1, 0]
    assert report.exit_code == 1
    assert (site.sizes("2024.01.01"), site.sizes("2024.01.03")) == ([1], [3])


def test_a_date_picks_its_logs_from_a_folder_but_takes_every_file_named(site):
    logs = [site.log(m(1), name="sym2024.01.01"), site.log(m(2))]
    site.recover(date=DAY)
    assert site.sizes() == [2]
    site.recover(date=DAY, log_file_list=logs)
    assert site.sizes() == [1, 2]


def test_filtered_syms_reach_neither_the_table_nor_the_sym_file(site):
    site.log(m(1, "A"), m(2, "B"), quote(1, "A", "X"), quote(2, "B", "Y"))
    assert site.recover(filter_list=["B", "TYPO"]).notes == ["No row has the sym TYPO."]
    assert site.sizes() == [2]
    assert site.symbols() == [b"B", b"Y"]


@pytest.mark.parametrize("parameter", ["replay_table_list", "save_table_list"])
def test_a_table_list_limits_what_is_saved_and_a_misspelling_is_caught(site, parameter):
    site.log(m(1), quote(1))
    assert "The nearest is trade" in site.recover(expect=1, **{parameter: "Trade"}).error
    site.recover(**{parameter: "trade"})
    assert [path.name for path in (site.hdb / "2024.01.02").iterdir()] == ["trade"]


@pytest.mark.parametrize("compression", ["gzip", "lz4"])
def test_columns_can_be_compressed(site, compression):
    site.log(*map(m, range(50)))
    site.recover(compression=compression)
    assert site.files()["2024.01.02/trade/sym"].startswith(b"kxzipped")
    assert site.sizes() == list(range(50))


def test_a_hook_sees_consecutive_records_in_log_order_whatever_the_block_size(site):
    hook = analytic(
        site,
        """
        def f(table, batch):
            seen = {"sym": [table], "rows": [batch.num_rows]}
            return {table: batch, "seen": pa.table(seen)}
        """,
    )
    site.log(m(1, "B"), m(2), quote(1), m(3))
    values = {"log_msg_funct": hook, "save_table_list": "ALL_TABLES"}
    site.recover(**values)
    assert site.table("seen")["rows"].data.tolist() == [1, 2, 1]
    assert site.sizes() == [2, 3, 1]
    assert site.afresh(block_size=1, **values) == site.files()
    assert Store(site.hdb).origins(DAY)["trade"].is_complete


def test_a_hook_that_drops_rows_marks_the_table_incomplete(site):
    hook = analytic(site, "f = lambda table, batch: batch.filter(pc.field('size') > 1)")
    site.log(m(1, "GONE"), m(2))
    site.recover(log_msg_funct=hook)
    assert (site.sizes(), site.symbols()) == ([2], [b"A"])
    assert not Store(site.hdb).origins(DAY)["trade"].is_complete


def test_columns_that_a_hook_leaves_out_are_null(site):
    site.log(m(1, "B"), quote(1, "Q", "X"), m(2))
    site.recover(log_msg_funct=analytic(site, "f = lambda table, batch: batch.select(['sym', 'time'])"))
    assert (site.table("quote")["src"].tolist(), site.table()["sym"].tolist()) == ([b""], [b"A", b"B"])


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("None", "returned NoneType"),
        ("1 / 0", "ZeroDivisionError"),
        ("{'bars': batch}", "ALL_TABLES"),
        ("batch.append_column('more', pa.array([1]))", "a column more"),
        ("batch.set_column(2, 'price', pa.array(['x']))", "price"),
    ],
)
def test_a_faulty_hook_saves_nothing_and_says_why(site, body, said):
    site.log(m(1))
    assert (
        said in site.recover(expect=1, log_msg_funct=analytic(site, f"f = lambda table, batch: {body}")).error
    )
    assert site.files() == {}


def test_a_replay_function_may_put_another_file_in_a_logs_place(site):
    site.log(m(1))
    site.log(m(2), name="plain").rename(site.folder / "plain")
    site.recover(
        log_replay_funct=analytic(site, "f = lambda log, replay: replay(log.parent.parent / 'plain')")
    )
    assert site.sizes() == [2]


def test_a_log_that_the_replay_function_skips_is_reported_and_its_rows_count_as_unsaved(site):
    site.log(m(1))
    report = site.recover(log_replay_funct=analytic(site, "f = lambda log, replay: None"))
    assert DAILY in report.notes[0]
    assert not Store(site.hdb).origins(DAY)["trade"].is_complete


FALLING_BACK = """
def f(log, replay):
    for other in (log, log.parent.parent / "plain"):
        try:
            return replay(other)
        except Exception:
            pass
"""


def test_the_replay_function_may_fall_back_from_a_file_that_is_no_log(site):
    site.log(m(1)).write_bytes(b"encrypted, perhaps")
    site.log(m(2), name="plain").rename(site.folder / "plain")
    site.recover(log_replay_funct=analytic(site, FALLING_BACK))
    assert site.sizes() == [2]


@pytest.mark.parametrize("block_size", [50, 500_000])
def test_a_replay_that_failed_part_way_fails_the_day_even_if_it_is_caught(site, block_size):
    log = site.log(*map(m, range(30_000)))
    (site.folder / "plain").write_bytes(log.read_bytes())
    log.write_bytes(gzip.compress(log.read_bytes())[:-8] + bytes(8))
    report = site.recover(1, log_replay_funct=analytic(site, FALLING_BACK), block_size=block_size)
    assert "gzip compression is damaged" in report.error
    assert not (site.hdb / "2024.01.02").exists()


def test_the_speed_limit_throttles_by_real_bytes_or_by_text_size(site, caplog):
    size_bytes = site.log(*map(m, range(100))).stat().st_size
    clock = FakeClock()
    with caplog.at_level(logging.INFO):
        site.recover(speed_limit=500, label="night", clock=clock)
    assert clock.elapsed_s == pytest.approx(size_bytes / 500, rel=0.01)
    assert "{label: night, active: 0, total: 5.4kb" in caplog.messages[-1]
    site.recover(speed_limit=500, record_padding_size=10_000, clock=clock)
    assert clock.elapsed_s > 2000
