import datetime
import itertools
import json
import shutil
import uuid
from contextlib import suppress

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import retick
from hdb.read import by_sym
from hdb.tools.export import export
from tests.support import commands
from tests.support.databases import DAY, Killed, Mortal, files_of, save_day, save_hour, trades
from tickcore.errors import UsageError
from tickcore.log.write.writer import PlainLogWriter
from tickcore.q.columns import column_of
from tickcore.q.qtypes import QType
from tickcore.q.values import long, string, symbols, vector

NEXT = DAY + datetime.timedelta(1)
FILES = ["trade/date=2024-01-02/data.parquet", "trade/date=2024-01-03/data.parquet"]


def test_duckdb_polars_and_pandas_read_back_the_same_values(tmp_path):
    guid, big = uuid.UUID(int=7), 2**62 + 1
    table = trades(
        "b a",
        time=vector(QType.TIMESTAMP, [1000, QType.TIMESTAMP.null]),
        price=vector(QType.FLOAT, [float("inf"), float("nan")]),
        size=vector(QType.LONG, [big, QType.LONG.null]),
        id=vector(QType.GUID, [guid.bytes, bytes(16)]),
        note=column_of([string("é"), string("")]),
        levels=column_of([vector(QType.FLOAT, [1, 2]), []]),
    )
    save_day(tmp_path / "hdb", DAY, {"trade": table})
    export(tmp_path / "hdb", tmp_path / "out")
    instant = datetime.datetime.fromisoformat("2000-01-01T00:00:00.000001")
    names = ["sym", "time", "price", "size", "note", "levels"]
    expected = [("a", None, None, None, "", []), ("b", instant, float("inf"), big, "é", [1.0, 2.0])]
    folder = tmp_path / "out/trade"

    rows = duckdb.sql(f"select {', '.join(names)}, id, date from '{folder}/*/*.parquet'").fetchall()
    assert rows == [(*expected[0], None, DAY), (*expected[1], guid, DAY)]
    assert pl.read_parquet(folder).select(*names, "date").rows() == [(*row, DAY) for row in expected]
    frame = pa.Table.from_pandas(pd.read_parquet(folder)[names])
    assert [tuple(row.values()) for row in frame.to_pylist()] == expected


def test_only_what_changed_is_written_again(tmp_path):
    root, out = tmp_path / "hdb", tmp_path / "out"
    for day in (DAY, NEXT):
        save_day(root, day, {"trade": trades("b a")})
    assert export(root, out).written == dict.fromkeys(FILES, 2)
    assert export(root, out).unchanged == FILES
    save_day(root, DAY, {"trade": trades("b a", 5)})
    save_day(root, NEXT, {"quote": trades("q")})
    assert export(root, out, tables=["trade"]).written == {FILES[0]: 2}
    assert pq.read_table(out / FILES[0])["size"].to_pylist() == [6, 5]
    (out / FILES[1]).unlink()
    assert export(root, out, tables=["trade"]).written == {FILES[1]: 2}


def test_an_unsorted_partition_is_sorted_a_few_syms_at_a_time(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(by_sym, "_SORTED_ROWS", 10)
    (name,) = export(corpus / "torq-air/grouped", tmp_path, row_group_rows=50).written
    stored = retick.open(corpus / "torq-air/grouped")["flights"].read(columns=["sym", "depTime"]).to_pylist()
    assert stored != sorted(stored, key=lambda row: row["sym"])
    file = pq.ParquetFile(tmp_path / name)
    assert file.read(["sym", "depTime"]).to_pylist() == sorted(stored, key=lambda row: row["sym"])
    assert file.num_row_groups == 5


def test_all_files_share_the_widest_type_that_any_needs(tmp_path):
    root, out = tmp_path / "hdb", tmp_path / "out"
    save_day(root, DAY, {"trade": trades("a", note=column_of([string("x")]))})
    odd = trades("a a", sym=symbols([b"a", b"\xff"]), note=column_of([string("x"), long(1)]))
    save_day(root, NEXT, {"trade": odd})
    save_day(root, NEXT + datetime.timedelta(1), {"trade": trades("a", note=column_of([string("y")]))})
    assert len(export(root, out).written) == 3
    assert pl.read_parquet(out / "trade")["sym"].to_list() == [b"a", b"a", b"\xff", b"a"]
    assert export(root, out).written == {}


def test_a_damaged_date_is_reported_and_the_others_are_written(tmp_path):
    root = tmp_path / "hdb"
    for day in (DAY, NEXT):
        save_day(root, day, {"trade": trades("b a")})
    (root / "2024.01.02/trade/price").write_bytes(b"")
    done = json.loads(commands.retick("hdb", "export", root, tmp_path / "out", "--json", expect=3).stdout)
    assert "2024.01.02/trade/price" in done["problems"][0]
    assert list(files_of(tmp_path / "out")) == list(done["written"]) == FILES[1:]


def test_an_intraday_directory_exports_too_but_not_into_itself(tmp_path):
    for rows in ("b a", "a"):
        save_hour(tmp_path / "day", DAY, {"trade": trades(rows)})
        export(tmp_path / "day", tmp_path / "out")
    assert pq.read_table(tmp_path / "out" / FILES[0])["sym"].to_pylist() == ["a", "a", "b"]
    with pytest.raises(UsageError, match="inside the database"):
        export(tmp_path / "day", tmp_path / "day/parquet")


def test_a_recovery_exports_each_new_partition(tmp_path):
    with PlainLogWriter(tmp_path / "sym2024.01.02") as log:
        log.write("trade", trades("b a b"), named=True)
    assert retick.recover(tmp_path / "sym2024.01.02", tmp_path / "hdb", parquet_directory=tmp_path / "out")
    assert pq.read_table(tmp_path / "out" / FILES[0])["size"].to_pylist() == [2, 1, 3]


@pytest.mark.parametrize("change", [{"venue": symbols(["x"])}, {"sym": symbols([b"\xff"])}])
def test_exporting_one_date_keeps_the_tables_files_readable_together(tmp_path, change):
    root, out = tmp_path / "hdb", tmp_path / "out"
    for day, rows in ((DAY, trades("a")), (NEXT, trades("a", **change))):
        save_day(root, day, {"trade": rows})
        export(root, out, [day])
    assert pl.read_parquet(out / "trade").height == 2
    assert pq.read_schema(out / FILES[0]) == pq.read_schema(out / FILES[1])
    assert list(export(root, tmp_path / "other", [NEXT]).written) == FILES[1:]


def test_a_cut_file_or_a_renamed_symbol_is_exported_again(tmp_path):
    root, out = tmp_path / "hdb", tmp_path / "out"
    for day, sym in ((DAY, "FB"), (NEXT, "IBM")):
        save_day(root, day, {"trade": trades(sym)})
    export(root, out)
    (out / FILES[1]).write_bytes((out / FILES[1]).read_bytes()[:-9])
    assert list(export(root, out).written) == FILES[1:]
    (root / "sym").write_bytes((root / "sym").read_bytes().replace(b"FB", b"META"))
    assert list(export(root, out).written) == FILES[:1]
    assert pl.read_parquet(out / "trade")["sym"].to_list() == ["META", "IBM"]


def test_an_export_killed_at_any_step_leaves_whole_files_and_the_next_completes_it(tmp_path):
    root, old = tmp_path / "hdb", tmp_path / "old"
    save_day(root, DAY, {"trade": trades("a")})
    export(root, old)
    save_day(root, DAY, {"trade": trades("a", 5)})
    save_day(root, NEXT, {"trade": trades("a", 6, sym=symbols([b"\xff"]))})
    for step in itertools.count():
        out, fs = shutil.copytree(old, tmp_path / str(step)), Mortal(step)
        with suppress(Killed):
            export(root, out, fs=fs)
        assert pq.read_table(out / FILES[0])["size"].to_pylist() in ([1], [5])
        export(root, out)
        assert pl.read_parquet(out / "trade").select("sym", "size").rows() == [(b"a", 5), (b"\xff", 6)]
        if not fs.has_failed:
            break


def test_a_column_that_later_dates_lack_is_still_exported(tmp_path):
    save_day(
        tmp_path / "hdb", DAY, {"trade": trades("a", venue=symbols(["X"]), note=column_of([string("n")]))}
    )
    save_day(tmp_path / "hdb", NEXT, {"trade": trades("a")})
    export(tmp_path / "hdb", tmp_path / "out")
    assert pl.read_parquet(tmp_path / "out/trade").select("venue", "note").rows() == [("X", "n"), (None, "")]
