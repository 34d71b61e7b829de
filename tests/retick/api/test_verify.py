import json

import numpy as np
import pytest

import retick
from hdb.format.manifest import Origin, SourceLog
from tests.support import commands
from tests.support.databases import DAY, Mortal, save_day, trades
from tests.support.recovery import Site, every_type, m, record, site_of
from tickcore.log.write.writer import PlainLogWriter
from tickcore.q.columns import column_of, concat_tables
from tickcore.q.qtypes import QType
from tickcore.q.schema import TableSchema
from tickcore.q.values import Table, string, symbols, vector
from tickcore.text.schema_file import format_schema

NOTES = [string(word) for word in ["one", "two", "three", "four", "five"]]
LOGGED = trades("b a b c b", note=column_of(NOTES))


def changed(**columns):
    return Table(LOGGED.columns | columns)


@pytest.fixture
def logs(tmp_path):
    """Two interval logs."""
    (tmp_path / "logs").mkdir()
    for number, rows in enumerate([slice(2), slice(2, None)]):
        with PlainLogWriter(tmp_path / f"logs/sym2024.01.02_000{number}") as log:
            log.write("trade", LOGGED.take(rows), named=True)
    return tmp_path / "logs"


def test_a_recovery_from_python_reports_and_verifies(logs, tmp_path):
    report = retick.recover(logs, tmp_path / "hdb", block_size=2)
    assert report
    assert report.days[0].tables["trade"].row_count == 5
    verification = retick.open(tmp_path / "hdb").verify(logs)
    assert verification
    assert [(each.table, each.logged_rows, each.saved_rows) for each in verification.tables] == [
        ("trade", 5, 5)
    ]


def test_a_failed_recovery_warns_and_is_false(logs, tmp_path):
    save_day(tmp_path / "hdb", DAY, {"trade": trades("z")}, Origin((SourceLog("other", 9),)))
    with pytest.warns(UserWarning, match="--replace"):
        assert not retick.recover(logs, tmp_path / "hdb")
    assert retick.recover(logs, tmp_path / "hdb", replace=True, syms="b")
    assert retick.open(tmp_path / "hdb")["trade"].read()["size"].to_pylist() == [1, 3, 5]


@pytest.mark.parametrize(
    ("saved", "place", "words"),
    [
        (
            changed(price=vector(QType.FLOAT, [1.5, 2.5, 3.5, 4.5, 9])),
            ("b", 2, "price"),
            "5.5 in the logs and 9f",
        ),
        (changed(note=column_of([*NOTES[:3], string("fuor"), NOTES[4]])), ("c", 0, "note"), '"fuor"'),
        (LOGGED.take(np.array([0, 1, 4, 3, 2])), ("b", 1, "time"), "in the database"),
        (LOGGED.take(slice(4)), ("b", 2, None), "only in the logs"),
        (concat_tables([LOGGED, LOGGED.take(slice(1, 2))]), ("a", 1, None), "only in the database"),
        (changed(sym=symbols(["b", "a", "b", "d", "b"])), ("c", 0, None), "2 syms differ"),
    ],
)
def test_the_first_differing_row_is_named(logs, tmp_path, saved, place, words):
    save_day(tmp_path / "hdb", DAY, {"trade": saved})
    verification = retick.open(tmp_path / "hdb").verify(logs)
    assert not verification
    ((table, difference),) = [(each.table, each.difference) for each in verification.differences]
    assert (table, difference.sym, difference.row, difference.column) == ("trade", *place)
    assert words in difference.message


def test_a_missing_table_or_column_is_a_difference(logs, tmp_path):
    save_day(tmp_path / "a", DAY, {"quote": trades("a")})
    assert "lacks it" in repr(retick.open(tmp_path / "a").verify(logs))
    save_day(tmp_path / "b", DAY, {"trade": trades("b a b c b")})
    assert "note" in repr(retick.open(tmp_path / "b").verify(logs))


def test_kdbs_own_partitions_hold_what_their_logs_hold(corpus):
    logs = [corpus / f"dunnydon/logs/schema2019.06.{day}" for day in (24, 25)]
    done = commands.retick("hdb", "check", corpus / "dunnydon/hdb", "--logs", *logs, "--json")
    tables = json.loads(done.stdout)["logs"]["tables"]
    assert [each["saved_rows"] for each in tables] == [8, 94, 297, 534, 4832, 18320]
    arguments = ("--logs", logs[0], "--date", "2019.06.25", "--schema", corpus / "schemas/dunnydon.q")
    assert "row 0" in commands.retick("hdb", "check", corpus / "dunnydon/hdb", *arguments, expect=1).stdout


def test_a_date_that_the_database_lacks_differs_even_with_no_schema(corpus):
    verification = retick.open(corpus / "dunnydon/hdb2").verify(corpus / "dunnydon/logs/schema2019.06.24")
    assert [each.table for each in verification.differences] == ["bid", "quote", "statsTab"]


def test_a_damaged_log_is_never_called_clean(logs, tmp_path):
    save_day(tmp_path / "hdb", DAY, {"trade": LOGGED})
    with (logs / "sym2024.01.02_0001").open("ab") as log:
        log.write(b"\0\0\3\0")
    verification = retick.open(tmp_path / "hdb").verify(logs)
    assert (bool(verification), verification.exit_code, verification.differences) == (False, 3, [])


def test_an_index_that_sends_queries_to_the_wrong_rows_is_a_difference(logs, tmp_path):
    save_day(tmp_path / "hdb", DAY, {"trade": LOGGED})
    column = tmp_path / "hdb/2024.01.02/trade/sym"
    column.write_bytes(column.read_bytes()[:-32] + np.array([0, 2, 4, 5], "<i8").tobytes())
    db = retick.open(tmp_path / "hdb")
    assert len(db["trade"].read(syms="a")) == 2
    assert "disagrees with its p# index" in db.verify(logs).differences[0].outcome()


def test_a_saved_table_that_the_logs_do_not_define_is_named(logs, tmp_path):
    save_day(tmp_path / "hdb", DAY, {"trade": LOGGED, "daily": trades("a")})
    (tmp_path / "sym.q").write_text(format_schema({"trade": TableSchema.of("trade", LOGGED)}))
    verification = retick.open(tmp_path / "hdb").verify(logs, tmp_path / "sym.q")
    assert (bool(verification), verification.other_tables) == (True, ["2024.01.02 daily"])


def test_every_type_verifies_and_a_change_in_any_column_is_found(tmp_path):
    table = every_type(40, seed=3)
    site = site_of(tmp_path, table)
    site.log(record("t", table))
    site.recover()
    assert retick.open(site.hdb).verify(site.logs, site.schema)
    for name in table.columns.keys() - {"sym"}:
        reversed_column = table[name].take(np.arange(40)[::-1])
        save_day(site.hdb, DAY, {"t": Table(table.columns | {name: reversed_column})}, fs=Mortal())
        (found,) = retick.open(site.hdb).verify(site.logs, site.schema).differences
        assert found.difference.column == name


def test_the_rows_of_a_date_that_the_database_lacks_are_counted_by_another_dates_columns(tmp_path):
    site = Site(tmp_path)
    site.log(m(1))
    save_day(site.hdb, DAY.replace(day=1), {"trade": trades("a")})
    (found,) = retick.open(site.hdb).verify(site.logs).differences
    assert (found.logged_rows, found.saved_rows) == (1, 0)
