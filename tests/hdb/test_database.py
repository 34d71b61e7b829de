import datetime
import gc
import os
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from hdb.format import column_reader, mapped_file
from hdb.format.manifest import Origin
from hdb.format.table_writer import TableWriter
from hdb.read.database import Database
from hdb.read.open_columns import OPEN_COLUMNS
from hdb.read.table_version import StaleError
from hdb.write.store import Store
from tests.support.databases import DAY, Mortal, all_rows, by_sym, save_day, span, trades, write_table
from tickcore.errors import DataError, UsageError
from tickcore.q import wire
from tickcore.q.columns import column_of, concat_tables
from tickcore.q.qtypes import QType, to_q_date
from tickcore.q.values import Dictionary, Table, string, symbols, vector
from tickcore.text.display import literal
from tickquery.engine import query

NEXT = DAY + datetime.timedelta(1)


def answer(text, root):
    return literal(query(text, Database(root)))


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that are opened."""
    names, original = [], mapped_file.StoredFile.__init__

    def record(self, path):
        names.append("/".join(str(path).split("/")[-3:]))
        original(self, path)

    monkeypatch.setattr(mapped_file.StoredFile, "__init__", record)
    return names


def test_opening_reads_no_file_and_a_scan_only_its_own_date(tmp_path, opened):
    for day in (DAY, NEXT):
        save_day(tmp_path, day, {"trade": trades("b a c b")})
    opened.clear()
    database = Database(tmp_path)
    assert (list(database), database.dates, opened) == (["trade"], [DAY, NEXT], [])
    database["trade"].schema  # noqa: B018
    opened.clear()
    (piece,) = database["trade"].scan(to_q_date(DAY), ["size"], {b"b", b"c", b"unknown"})
    assert piece == Table({"size": vector(QType.LONG, [1, 4, 3])})
    assert "2024.01.02/trade/price" not in opened


def test_syms_are_found_without_an_index_too(corpus):
    source = Database(corpus / "torq-air/grouped")["flights"]
    assert all_rows(source, {b"EW", b"TK"})["sym"].tolist() == [
        name for name in all_rows(source)["sym"].tolist() if name in (b"EW", b"TK")
    ]


def test_columns_are_matched_by_name_as_partitions_drift(tmp_path):
    older = Table(
        {"size": vector(QType.INT, [QType.INT.null, 2]), "sym": symbols("ab"), "gone": symbols("xy")}
    )
    save_day(tmp_path, DAY, {"trade": older})
    save_day(tmp_path, NEXT, {"trade": trades("c", 3)})
    assert (
        answer("select sym, size, price from trade", tmp_path) == "([]sym:`a`b`c;size:0N 2 3;price:0n 0n 3.5)"
    )


def test_a_type_that_does_not_convert_names_the_date_and_column(tmp_path):
    save_day(tmp_path, DAY, {"trade": trades("a", size=vector(QType.FLOAT, [1.5]))})
    save_day(tmp_path, NEXT, {"trade": trades("c")})
    with pytest.raises(DataError, match=r"column size of trade is float in .*2024\.01\.02, and long"):
        all_rows(Database(tmp_path)["trade"])


def test_a_half_written_date_fails_its_own_queries_only(tmp_path):
    for day in (DAY, NEXT):
        save_day(tmp_path, day, {"trade": trades("a b")})
    price = tmp_path / "2024.01.03/trade/price"
    price.write_bytes(price.read_bytes()[:8] + bytes(16))
    assert answer("exec price from trade where date=2024.01.02", tmp_path) == "1.5 2.5"
    with pytest.raises(DataError, match="price has 1 rows"):
        answer("select price from trade", tmp_path)


def test_a_snapshot_keeps_its_view_across_a_swap_and_says_when_it_cannot(tmp_path):
    save_day(tmp_path, DAY, {"trade": trades("a"), "quote": trades("q")}, Origin(spans=span(0, 1)))
    first, second = Database(tmp_path), Database(tmp_path)
    assert first.origins()["trade"][DAY].spans == second.origins()["trade"][DAY].spans == span(0, 1)
    done = save_day(tmp_path, DAY, {"trade": trades("a new")}, Origin(spans=span(0, 2)))
    assert all_rows(first["trade"]) == trades("a")
    assert not first.is_current()
    shutil.rmtree(done.displaced)
    assert all_rows(second["quote"]) == trades("q")
    with pytest.raises(StaleError):
        all_rows(second["trade"])


def test_a_symbol_added_after_the_first_read_is_never_blank(tmp_path):
    save_day(tmp_path, DAY, {"trade": trades("a"), "quote": trades("q")})
    database = Database(tmp_path)
    all_rows(database["quote"])
    save_day(tmp_path, DAY, {"trade": trades("new")})
    assert all_rows(database["trade"]) == trades("new")


def test_readers_see_one_version_or_another_while_it_is_being_swapped(tmp_path):
    versions = [by_sym(trades("b a")), by_sym(trades("x y z", 7))]
    save_day(tmp_path, DAY, {"trade": versions[0], "quote": versions[0]})

    def swap():
        for turn in range(30):
            save_day(tmp_path, DAY, {"trade": versions[turn % 2]}, fs=Mortal())

    writer = threading.Thread(target=swap)
    writer.start()
    while writer.is_alive():
        database = Database(tmp_path)
        assert all_rows(database["trade"]) in versions
        assert all_rows(database["quote"]) == versions[0]


def test_a_replaced_table_is_not_confused_with_the_next_one_being_staged(tmp_path):
    save_day(tmp_path, DAY, {"trade": trades("a")})
    pinned = Database(tmp_path)["trade"]
    assert pinned.row_count(pinned.dates[0]) == 1
    save_day(tmp_path, DAY, {"trade": trades("x y")})
    staged = tmp_path / "retick$/staging/2024.01.02/partition/trade"
    staged.mkdir(parents=True)
    (staged / "price").write_bytes(b"\xfe\x20")
    assert all_rows(pinned) == by_sym(trades("a"))


def test_a_route_shows_only_its_dates(tmp_path):
    save_day(tmp_path, DAY, {"trade": trades("a")})
    save_day(tmp_path, NEXT, {"trade": trades("b")})
    assert all_rows(Database(tmp_path).restricted({"trade": [NEXT]})["trade"]) == trades("b")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (("2", "10"), "([]int:2 10)"),
        (("2023.12", "2024.01"), "([]month:2023.12 2024.01m)"),
        (("2023", "2024"), "([]year:2023 2024i)"),
    ],
)
def test_other_partition_types_lead_as_a_column(tmp_path, names, expected):
    store = Store(tmp_path)
    store.enumerate([])
    for name in names:
        (tmp_path / name).mkdir()
        write_table(TableWriter(tmp_path / name / "trade", 1), trades("a"), store)
    assert answer(f"select {expected[3:].partition(':')[0]} from trade where sym=`a", tmp_path) == expected
    with pytest.raises(DataError, match="not dates"):
        Store(tmp_path).check_sym()


def test_splayed_and_flat_tables_beside_the_partitions_are_there(tmp_path):
    save_day(tmp_path, DAY, {"trade": trades("a")})
    write_table(TableWriter(tmp_path / "splayed", 2), trades("b a"), Store(tmp_path), None)
    keyed = Dictionary(Table({"sym": symbols("a")}), Table({"lot": vector(QType.LONG, [100])}))
    (tmp_path / "lots").write_bytes(b"\xff\x01" + wire.encode(keyed))
    assert list(Database(tmp_path)) == ["lots", "splayed", "trade"]
    assert answer("exec lot from splayed lj lots", tmp_path) == "0N 100"
    for part in ("2024.01.02", "2024.01.02/trade"):
        assert all_rows(Database(tmp_path / part)["trade"]) == trades("a")


def test_a_path_that_is_no_database_says_so(tmp_path):
    with pytest.raises(UsageError, match="is not a folder"):
        Database(tmp_path / "typo")


def numbered(row_count, first=0):
    """One row of `a`, and the rest of `b`."""
    syms = symbols("ab").take(np.arange(row_count).clip(0, 1))
    return Table({"sym": syms, "size": vector(QType.LONG, first + np.arange(row_count))})


def mapping_count(root):
    return Path("/proc/self/maps").read_text().count(str(root))


def test_a_snapshot_that_is_dropped_frees_its_symbols_and_files_at_once(tmp_path):
    save_day(tmp_path, DAY, {"trade": numbered(40_000)})
    database = Database(tmp_path)
    names = all_rows(database["trade"])["sym"].names
    held_count = sys.getrefcount(names)
    assert mapping_count(tmp_path) == 2 < held_count
    del database
    assert (mapping_count(tmp_path), sys.getrefcount(names)) == (0, 2)


def test_open_columns_are_bounded_across_snapshots(tmp_path):
    save_day(tmp_path, DAY, {"trade": numbered(40_000)})
    databases = [Database(tmp_path) for _ in range(OPEN_COLUMNS // 2 + 1)]
    for database in databases * 2:
        assert len(all_rows(database["trade"])) == 40_000
    assert mapping_count(tmp_path) == OPEN_COLUMNS


@pytest.mark.parametrize("syms", [None, {b"b"}])
def test_rows_are_copied_while_too_many_mappings_are_held(tmp_path, monkeypatch, syms):
    assert mapped_file.MAX_MAPPINGS == 16_384
    gc.collect()
    monkeypatch.setattr(mapped_file, "MAX_MAPPINGS", len(mapped_file._Mapping.addresses) + 3)
    for number in range(4):
        save_day(tmp_path, DAY + datetime.timedelta(number), {"trade": numbered(40_000, number)})
    source = Database(tmp_path)["trade"]
    pieces = [piece for date in source.dates for piece in source.scan(date, ["size"], syms)]
    assert mapping_count(tmp_path) == 3
    assert [piece["size"][-1].value for piece in pieces] == [39_999, 40_000, 40_001, 40_002]
    monkeypatch.undo()
    list(source.scan(source.dates[-1], ["size"], syms))
    assert mapping_count(tmp_path) == 4


def test_a_few_rows_are_mapped_only_when_their_column_is_read_again(tmp_path):
    save_day(tmp_path, DAY, {"trade": numbered(40_000)})
    source = Database(tmp_path)["trade"]
    for expected_count in (0, 2):
        assert all_rows(source, {b"a"}) == numbered(1)
        assert mapping_count(tmp_path) == expected_count


@pytest.mark.parametrize("name", ["size", "text", "text#"])
@pytest.mark.parametrize("is_mid_scan", [False, True])
def test_a_file_that_is_cut_short_in_place_is_an_error(tmp_path, name, is_mid_scan):
    rows = numbered(40_000)
    save_day(tmp_path, DAY, {"trade": Table(rows.columns | {"text": column_of([string("ab")] * len(rows))})})
    source = Database(tmp_path)["trade"]
    all_rows(source)
    pieces = source.scan(source.dates[0], ["size", "text"], None)
    if is_mid_scan:
        next(pieces)
    os.truncate(tmp_path / "2024.01.02/trade" / name, 0)
    with pytest.raises(StaleError, match=r"has been overwritten .* Reload it"):
        next(pieces)


@pytest.mark.parametrize("syms", [None, {b"b"}])
@pytest.mark.parametrize("style", ["anymap", "nested"])
def test_pieces_of_long_strings_are_bounded_in_bytes(tmp_path, monkeypatch, style, syms):
    assert column_reader.BLOCK_BYTES == 32 << 20
    monkeypatch.setattr(column_reader, "BLOCK_BYTES", 10_000)
    lengths = [1000] * 50 + [30_000] + [0] * 2000 + [1000] * 50
    texts = [bytes([97 + row % 26]) * length for row, length in enumerate(lengths)]
    rows = Table(numbered(len(texts)).columns | {"text": column_of([string(text) for text in texts])})
    save_day(tmp_path, DAY, {"trade": rows})
    if style == "nested":
        header = b"\xfe\x20\x57" + bytes(13)
        (tmp_path / "2024.01.02/trade/text").write_bytes(header + np.cumsum(lengths).tobytes())
        (tmp_path / "2024.01.02/trade/text#").write_bytes(b"".join(texts))
    source = Database(tmp_path)["trade"]
    pieces = list(source.scan(source.dates[0], ["sym", "size", "text"], syms))
    assert concat_tables(pieces) == rows.take(slice(1 if syms else 0, None))
    assert max(piece["text"].offsets[-2] for piece in pieces) < 10_000
    assert len(pieces) < 20
