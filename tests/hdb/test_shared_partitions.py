"""An intraday date with more syms than partitions."""

import json
import os
import random
import tracemalloc

import numpy as np
import pytest

from hdb.intraday import reader, writer
from hdb.intraday.manifest import manifest_path, read_intraday_manifest
from hdb.intraday.writer import IntradayWriter, TooManyFiles
from hdb.read.database import Database
from hdb.read.table_version import StaleError
from tests.support.databases import DAY, all_rows, by_sym, listing, read_table, save_hour, trades
from tests.support.recovery import UnsyncedDisk, every_type
from tickcore.errors import DataError
from tickcore.q.columns import column_of, concat_tables
from tickcore.q.qtypes import QType
from tickcore.q.schema import ColumnSchema, TableSchema
from tickcore.q.values import Table, string, symbols, vector

DISK = UnsyncedDisk()


def save_hours(root, hours, partition_count):
    with IntradayWriter(root, DAY, DISK) as first:
        first.expect([], partition_count)
        first.commit(writer.SourceLog("empty", 8), {})
    for hour in hours:
        save_hour(root, DAY, {"trade": hour}, fs=DISK)
    return root / "2024.01.02"


def of_syms(table, syms):
    return table.take(np.flatnonzero([name in syms for name in table["sym"].tolist()]))


@pytest.mark.parametrize("batch_rows", [1, 7, 1000])
@pytest.mark.parametrize("partition_count", [1, 3, 512])
def test_every_type_reads_back_by_sym_and_then_as_logged(tmp_path, monkeypatch, partition_count, batch_rows):
    monkeypatch.setattr(reader, "BATCH_ROWS", batch_rows)
    monkeypatch.setattr(reader, "_HEAP_BYTES", 700)
    hours = [every_type(20, seed) for seed in range(3)]
    save_hours(tmp_path, hours, partition_count)
    source, whole = Database(tmp_path)["trade"], by_sym(concat_tables(hours))
    assert all_rows(source) == whole
    for syms in ({b"a"}, {b"", b"ab", b"X", b"nobody"}):
        assert all_rows(source, syms) == of_syms(whole, syms)
    assert len(all_rows(source, {b"nobody"})) == 0


@pytest.mark.parametrize("seed", range(4))
def test_long_runs_with_a_busy_sym_are_merged_in_order(tmp_path, monkeypatch, seed):
    dice = random.Random(seed)
    monkeypatch.setattr(reader, "BATCH_ROWS", dice.choice([999, 4096, 30_000]))
    names = [b"S%d" % number for number in range(3_000)] + [b"S2000"] * 3_000
    rows = Table(
        {"sym": symbols(dice.choices(names, k=60_000)), "size": vector(QType.LONG, np.arange(60_000))}
    )
    save_hours(tmp_path, [rows.take(slice(at, at + 20_000)) for at in range(0, 60_000, 20_000)], seed + 1)
    source, some = Database(tmp_path)["trade"], set(dice.sample(names, 300))
    assert all_rows(source) == by_sym(rows)
    assert all_rows(source, some) == of_syms(by_sym(rows), some)


def test_a_syms_partition_is_its_position_modulo_the_count_and_its_query_reads_no_other(tmp_path):
    folder = save_hours(tmp_path, [trades("a b c d e"), trades("e b", 6)], 3)
    assert listing(folder) == ["0", "1", "2", "retick$", "sym"]
    assert read_table(folder / "1/trade", folder)["sym"].tolist() == [b"b", b"e", b"b", b"e"]
    for other in "02":
        DISK.remove(folder / other)
    assert all_rows(Database(tmp_path)["trade"], {b"e"})["size"] == vector(QType.LONG, [5, 6])


@pytest.mark.parametrize("damage", ["short", "wild"])
def test_a_damaged_sym_column_is_an_error(tmp_path, damage):
    column = save_hours(tmp_path, [trades("a b c")], 1) / "0/trade/sym"
    os.truncate(column, column.stat().st_size - 8)
    if damage == "wild":
        column.write_bytes(column.read_bytes() + b"\xff" * 8)
    with pytest.raises(DataError, match="0/trade/sym does not hold the rows"):
        all_rows(Database(tmp_path)["trade"])


def test_a_date_with_no_partition_count_keeps_its_partitions_and_shares_them_from_then_on(tmp_path):
    hours = [trades("a b c d"), trades("e a f", 5)]
    folder = save_hours(tmp_path, hours[:1], 512)
    document = json.loads(manifest_path(folder).read_text())
    del document["partition_count"]
    manifest_path(folder).write_text(json.dumps(document))
    assert all_rows(Database(tmp_path)["trade"]) == hours[0]
    save_hours(tmp_path, hours[1:], 2)
    assert read_intraday_manifest(folder).partition_count == 4
    assert all_rows(Database(tmp_path)["trade"]) == by_sym(concat_tables(hours))


def test_a_column_that_would_pass_the_file_limit_is_refused(tmp_path):
    def with_columns(count):
        return TableSchema("t", tuple(ColumnSchema(f"c{number}", QType.LONG) for number in range(count)))

    with IntradayWriter(tmp_path, DAY, DISK) as day:
        day.table(with_columns(45))  # 512 partitions of 48 files and folders.
        with pytest.raises(TooManyFiles, match=r"25,000 files.*Put back all the day's logs"):
            day.table(with_columns(46))


@pytest.mark.parametrize("partition_count", [2, 512])
def test_long_strings_come_in_pieces_that_are_bounded_in_bytes(tmp_path, monkeypatch, partition_count):
    monkeypatch.setattr(reader, "_HEAP_BYTES", 100_000)
    rows = trades("a b c " * 200, note=column_of([string("x" * 10_000)] * 600))
    save_hours(tmp_path, [rows], partition_count)
    pieces = Database(tmp_path)["trade"].scan(8767, ["note"], None)
    tracemalloc.start()
    try:
        lengths = [len(piece) for piece in pieces]
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (sum(lengths), max(lengths)) == (600, 10)
    assert peak_bytes < 1_500_000


@pytest.mark.parametrize("sym", "abcdef")
@pytest.mark.parametrize("partition_count", [3, 512])
def test_a_snapshot_of_a_date_that_is_rebuilt_in_fewer_partitions_is_stale(tmp_path, partition_count, sym):
    hours = [trades("a b c d e f")]
    save_hours(tmp_path, hours, partition_count)
    source = Database(tmp_path)["trade"]
    writer.clear_intraday(tmp_path, DAY, DISK)
    save_hours(tmp_path, hours, 2)
    with pytest.raises(StaleError):
        all_rows(source, {sym.encode()})


def test_a_snapshot_outlives_a_partition_count_that_is_lowered_in_place(tmp_path):
    save_hours(tmp_path, [trades("a b c")], 512)
    source = Database(tmp_path)["trade"]
    save_hours(tmp_path, [trades("d a", 4)], 2)
    assert all_rows(source) == trades("a b c")
