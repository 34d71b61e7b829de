import itertools
import os
import shutil
from contextlib import suppress

import pytest

from hdb.intraday import reader
from hdb.intraday.manifest import intraday_dates, read_intraday_manifest
from hdb.intraday.writer import IntradayWriter, clear_intraday
from hdb.read.database import Database
from hdb.read.table_version import StaleError
from tests.support.databases import (
    DAY,
    Killed,
    Mortal,
    all_rows,
    by_sym,
    files_of,
    listing,
    read_table,
    save_day,
    save_hour,
    span,
    trades,
)
from tickcore.errors import DataError, UsageError
from tickcore.q.columns import column_of, concat_tables, nulls
from tickcore.q.qtypes import QType
from tickcore.q.values import Table, string, symbols, vector


def noted(syms, first):
    notes = [
        string("x" * 99 * first) if name == "a" else symbols([name, f"n{first}"]) for name in syms.split()
    ]
    return trades(syms, first, note=column_of(notes))


FIRST, SECOND = noted("b a b", 1), noted("c b a", 4)


def test_intervals_read_back_in_the_order_of_the_hdb(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_ROWS", 2)
    save_hour(tmp_path, DAY, {"trade": FIRST}, {"trade": (10, 13)})
    save_hour(tmp_path, DAY, {"trade": SECOND}, {"trade": (13, 16)})
    database, whole = Database(tmp_path), by_sym(concat_tables([FIRST, SECOND]))
    assert all_rows(database["trade"]) == whole
    assert all_rows(database["trade"], {b"c", b"a", b"nobody"})["size"] == vector(QType.LONG, [2, 6, 4])
    origin = database.origins()["trade"][DAY]
    assert (origin.spans, origin.is_complete, len(origin.logs)) == (span(10, 16), True, 2)


def test_a_break_in_the_sequence_makes_the_table_incomplete(tmp_path):
    for sequence in [(0, 3), (5, 8), (8, 11)]:
        save_hour(tmp_path, DAY, {"trade": FIRST}, {"trade": sequence})
    assert not Database(tmp_path).origins()["trade"][DAY].is_complete


def test_each_date_is_an_int_partitioned_database_with_every_table_everywhere(tmp_path):
    with IntradayWriter(tmp_path, DAY) as writer:
        writer.enumerate([b"unused", b"b"])
    save_hour(tmp_path, DAY, {"trade": FIRST})
    status = Table({"code": vector(QType.INT, [7, 8])})
    save_hour(tmp_path, DAY, {"quote": trades("z"), "status": status})
    folder = tmp_path / "2024.01.02"
    assert listing(folder) == ["0", "1", "2", "3", "retick$", "sym"]
    counts = {
        name: [len(read_table(folder / f"{n}/{name}", folder)) for n in range(4)]
        for name in ("trade", "quote", "status")
    }
    assert counts == {"trade": [0, 2, 1, 0], "quote": [0, 0, 0, 1], "status": [2, 0, 0, 0]}
    assert read_table(folder / "1/trade", folder) == by_sym(FIRST).take(slice(1, 3))
    assert all_rows(Database(folder)["status"]) == status


def test_a_crash_at_any_step_shows_only_committed_rows_and_is_cut_back(tmp_path):
    wider = Table(SECOND.columns | {"venue": symbols(["x", "y", "z"])})
    second = {"trade": wider, "quote": trades("a")}
    save_hour(tmp_path / "start", DAY, {"trade": FIRST})
    save_hour(shutil.copytree(tmp_path / "start", tmp_path / "whole"), DAY, second)
    start, whole = files_of(tmp_path / "start"), files_of(tmp_path / "whole")
    for step in itertools.count(0, 2):
        root, fs = shutil.copytree(tmp_path / "start", tmp_path / "run"), Mortal(step)
        with suppress(Killed):
            save_hour(root, DAY, second, fs=fs)
        if len(read_intraday_manifest(root / "2024.01.02").commits) == 1:
            assert all_rows(Database(root)["trade"]) == by_sym(FIRST)
            with IntradayWriter(root, DAY, Mortal()):
                assert files_of(root) | {"2024.01.02/sym": b""} == start | {"2024.01.02/sym": b""}
            save_hour(root, DAY, second, fs=Mortal())
        assert files_of(root) == whole
        shutil.rmtree(root)
        if not fs.has_failed:
            break
    assert step > 50


def test_a_new_column_is_null_in_earlier_intervals_and_a_lost_one_is_refused(tmp_path):
    save_hour(tmp_path, DAY, {"trade": trades("a")})
    more = {"venue": symbols(["x"]), "bid": vector(QType.REAL, [1]), "note": column_of([string("n")])}
    save_hour(tmp_path, DAY, {"trade": trades("b", **more)})
    earlier = trades("a", **{name: nulls(column.qtype, 1) for name, column in more.items()})
    assert all_rows(Database(tmp_path)["trade"]) == concat_tables([earlier, trades("b", **more)])
    with pytest.raises(DataError, match=r"trade\.venue as symbol"):
        save_hour(tmp_path, DAY, {"trade": trades("c")})


def test_a_snapshot_keeps_its_rows_until_the_date_is_cleared(tmp_path):
    save_hour(tmp_path, DAY, {"trade": FIRST})
    database = Database(tmp_path)
    save_hour(tmp_path, DAY, {"trade": SECOND})
    assert not database.is_current()
    assert all_rows(database["trade"]) == by_sym(FIRST)
    unread = Database(tmp_path)
    clear_intraday(tmp_path, DAY)
    assert intraday_dates(tmp_path) == []
    for each in (database, unread):
        with pytest.raises(StaleError):
            all_rows(each["trade"])


def test_committed_rows_that_are_gone_are_an_error_to_read_or_add_to(tmp_path):
    save_hour(tmp_path, DAY, {"trade": FIRST})
    os.truncate(tmp_path / "2024.01.02/1/trade/price", 24)
    with pytest.raises(DataError, match="1/trade/price does not hold the rows"):
        all_rows(Database(tmp_path)["trade"])
    with pytest.raises(DataError, match="1/trade/price does not hold the rows"):
        save_hour(tmp_path, DAY, {"trade": SECOND})


def test_an_hdb_is_never_taken_for_an_intraday_directory(tmp_path):
    save_day(tmp_path, DAY, {"trade": FIRST})
    for act in (IntradayWriter, clear_intraday):
        with pytest.raises(UsageError, match="not intraday data"):
            act(tmp_path, DAY)
